#!/bin/bash
# Usage: fetch_arm.sh PREFIX
# Unpacks qemu, and Debian's arm64 Python under PREFIX/root, with apt state of its own.
# PREFIX/bin gets a python3 and a uname that run under qemu. QEMU_LD_PREFIX gives them other system libraries.
# Nothing is installed, and the machine's own architectures stay as they are.
set -eu
prefix=$1 apt=$1/.apt
mkdir -p "$apt"/{lists/partial,cache/archives/partial,arm} "$prefix"/{root,bin}
touch "$apt/status"
get=(apt-get -qq -o "Dir::State::Lists=$apt/lists" -o "Dir::Cache=$apt/cache" -o "Dir::State::Status=$apt/status"
     -o "APT::Architectures=$(dpkg --print-architecture),arm64" -o Acquire::Languages=none
     -o "Dir::Cache::pkgcache=$apt/packages.bin" -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
"${get[@]}" update
"${get[@]}" -y --download-only --no-install-recommends -o "Dir::Cache::Archives=$apt/arm" -o APT::Architecture=arm64 \
  install python3-minimal libpython3-stdlib libstdc++6 libatomic1 busybox
for package in "$apt"/arm/*.deb; do dpkg-deb -x "$package" "$prefix/root"; done
[ -e "$prefix/root/lib" ] || ln -s usr/lib "$prefix/root/lib"

# From Debian 13 on, the static build is in qemu-user.
qemu=qemu-user
[ "$(. /etc/os-release; echo "$VERSION_CODENAME")" != bookworm ] || qemu=qemu-user-static
(cd "$apt" && "${get[@]}" download $qemu)
dpkg-deb --fsys-tarfile "$apt"/qemu-user*.deb | tar -xO "./usr/bin/qemu-aarch64${qemu#qemu-user}" >"$prefix/qemu"

wrap() {
  cat >"$prefix/bin/$1" <<END
#!/bin/sh
arm=\${0%/bin/*}
exec "\$arm/qemu" -L "\${QEMU_LD_PREFIX:-\$arm/root}" "\$arm/root/$2" ${3:-} "\$@"
END
}
wrap python3 usr/bin/python3
wrap uname "$(cd "$prefix/root" && find bin/ usr/bin -name busybox -print -quit 2>/dev/null)" uname
chmod +x "$prefix/qemu" "$prefix"/bin/*
rm -rf "$apt"
touch "$prefix/.complete"
