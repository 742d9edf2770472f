#!/bin/bash
# Usage: fetch.sh PREFIX
# Unpacks Debian's adbd, SSH servers and small userlands under PREFIX, with apt state of its own.
# Nothing is installed: the adbd package would start a root service that asks for no authentication.
set -eu
prefix=$1 apt=$1/.apt
release=$(. /etc/os-release; echo "$VERSION_CODENAME")
mkdir -p "$apt"/{lists/partial,cache/archives/partial,parts}
cp /etc/apt/sources.list.d/{debian,ubuntu}.sources "$apt/parts/" 2>/dev/null || true
cat /etc/apt/sources.list >"$apt/sources.list" 2>/dev/null || true
get=(apt-get -qq -o "Dir::Etc::SourceList=$apt/sources.list" -o "Dir::Etc::SourceParts=$apt/parts"
     -o "Dir::State::Lists=$apt/lists" -o "Dir::Cache=$apt/cache" -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
download=(-y --download-only --reinstall --no-install-recommends install)
backports=()
if [ "$release" = bookworm ]; then
  mirror=$("${get[@]}" indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' | sed -n 1p)
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror bookworm-backports main" >>"$apt/sources.list"
  backports=(-t bookworm-backports)
fi
"${get[@]}" update
"${get[@]}" "${backports[@]}" "${download[@]}" adbd adb
"${get[@]}" "${download[@]}" openssh-server openssh-client dropbear-bin toybox mksh busybox
for package in "$apt"/cache/archives/*.deb; do dpkg-deb -x "$package" "$prefix"; done
rm -rf "$apt"
touch "$prefix/.complete"
