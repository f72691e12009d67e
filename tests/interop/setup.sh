# Sourced by `run` and `lint`: enters this folder and makes the Python environment under target/.

cd "$(dirname "${BASH_SOURCE[0]}")" || exit
root=$(cd ../.. && pwd)
work=$root/target/interop
export PYTHONDONTWRITEBYTECODE=1

# Installs a Debian package if its command is missing and we are root.
need() {
    local command=$1 package=$2
    if command -v "$command" >/dev/null; then
        return
    fi
    if [[ $EUID -ne 0 ]] || ! command -v apt-get >/dev/null; then
        echo "error: $command is missing; install it (apt-get install $package)" >&2
        exit 1
    fi
    apt-get update -qq && apt-get install -y -qq "$package"
}

if ! cmp -s requirements.txt "$work/venv/requirements.txt"; then
    python3 -m venv --clear "$work/venv"
    "$work/venv/bin/pip" install --quiet --disable-pip-version-check -r requirements.txt
    cp requirements.txt "$work/venv/"
fi
export PATH=$work/venv/bin:$PATH
