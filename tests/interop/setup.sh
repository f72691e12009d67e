# Sourced by `run` and `lint`: enters this folder and installs Python's, Node's and Java's packages under target/.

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

# Node looks for packages beside a script, so the scripts are copied to where those are installed.
need npm npm
if ! cmp -s node/package.json "$work/node/installed.json"; then
    mkdir -p "$work/node"
    cp node/package.json "$work/node/"
    npm install --prefix "$work/node" --silent --ignore-scripts --no-audit --no-fund
    cp node/package.json "$work/node/installed.json"
fi
cp node/*.mjs "$work/node/"

need mvn maven
if ! cmp -s java/pom.xml "$work/applications/pom.xml"; then
    rm -rf "$work/applications"
    mvn --batch-mode --quiet --strict-checksums --file java/pom.xml \
        org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
        -DexcludeTransitive -DoutputDirectory="$work/applications"
    cp java/pom.xml "$work/applications/"
fi
