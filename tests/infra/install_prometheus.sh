#!/bin/sh
# Puts prometheus and promtool in FOLDER/bin: those on the PATH, or else Debian's, without root.
# conda-forge's package has no promtool.
set -e
mkdir -p "$1/bin"
cd "$1"
if ! command -v promtool >/dev/null && command -v apt-get >/dev/null; then
    for package in prometheus promtool; do # one package in Debian 12, and two later
        apt-get download -qq "$package" 2>/dev/null && dpkg --extract "$package"_*.deb debian
    done
    rm -f ./*.deb
    PATH="$PWD/debian/usr/bin:$PATH"
fi
for program in prometheus promtool; do
    if ! found=$(command -v "$program"); then
        echo "$program is missing: put it on the PATH, or on Debian run apt-get update." >&2
        exit 1
    fi
    ln -sf "$found" bin/
done
