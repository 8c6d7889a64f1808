"""Where audio comes from: microphones, files and standard input."""
