"""`streamd features`."""

import click


@click.command()
@click.argument("path", metavar="FILE")
def features(path: str) -> None:
    """Print energy, F0, formants and MFCCs every 10 ms, as CSV."""
    import numpy as np

    from ..features.table import NAMES, tables
    from ..sources.files import AudioFile

    row = ",".join("%.3f" if name.startswith("mfcc") else "%.2f" for name in NAMES) + "\n"
    with AudioFile(path) as file:
        click.echo(",".join(NAMES))
        for table in tables(file.blocks(), file.rate):
            values = np.column_stack([table[name] for name in NAMES])
            click.echo(row * len(values) % tuple(values.ravel().tolist()), nl=False)
