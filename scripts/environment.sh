# Sourced by `run` and `test`: makes .venv, and installs what is missing or has changed. $extras names what to add.
root=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)
venv="$root/.venv"

if [ ! -x "$venv/bin/pip" ]; then
    python=
    for candidate in "${PYTHON:-python3}" python3.14 python3.13 python3.12 python3.11 python; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            python=$candidate
            break
        fi
    done
    if [ -z "$python" ]; then
        echo "faultlens needs Python 3.11 or later. Install it, or name it in PYTHON." >&2
        exit 2
    fi
    "$python" -m venv "$venv" >&2
fi

# A stamp for each extra, so that what one script has installed serves the others.
parts="core $(echo "$extras" | tr , ' ')" missing=
for part in $parts; do
    cmp -s "$root/pyproject.toml" "$venv/installed-$part" || missing=yes
done
if [ -n "$missing" ]; then
    echo "Installing faultlens into .venv. The first time, this takes a few minutes." >&2
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -e "$root${extras:+[$extras]}" >&2
    for part in $parts; do
        cp "$root/pyproject.toml" "$venv/installed-$part"
    done
fi
