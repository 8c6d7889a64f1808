# Sourced by the other scripts, from the root of the checkout.

# Make .venv if needed, install the project into it with the given extras, and activate it.
# Nothing is reinstalled until pyproject.toml changes.
use_environment() {
    local installed=".venv/installed-${1:-base}.toml"
    [ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
    if ! cmp -s pyproject.toml "$installed"; then
        echo "Installing streamd into .venv ..." >&2
        .venv/bin/pip install --quiet --no-compile --editable ".${1:+[$1]}"
        cp pyproject.toml "$installed"
    fi
    export PATH="$PWD/.venv/bin:$PATH"
}
