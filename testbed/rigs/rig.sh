#!/bin/bash
# Usage: rig.sh PREFIX FOLDER PYTHON COMMAND...
# Runs COMMAND beside real daemons, in network, mount and pid namespaces that end when it does. Needs no root.
# Each target is a root file system under FOLDER, with uid 2000, a 1 MB disk at /small and 256 MB at /disk.
#
#   15037  adb server for 127.0.0.1:15555, adbd   toybox, mksh
#   2222   OpenSSH (2224: with only SHA-1 ssh-rsa) toybox, mksh
#   2226   OpenSSH with MaxSessions 1
#   2223   Dropbear, no SFTP, password "$PASSWORD"  busybox
#   2225   Dropbear like QNX: no sha256sum, stat, flock, setsid or /sys
#   15556  a stand-in for an adbd from before the shell protocol
#
# The SSH servers know the user "board", and "open", who has no password.
# No target has Python on its PATH. /opt/tools holds one that runs the host's PYTHON.
set -eu
export PATH=$PATH:/usr/sbin:/sbin
if [ $$ != 1 ]; then
  user=(); [ "$(id -u)" = 0 ] || user=(--user --map-root-user)
  exec unshare "${user[@]}" --net --mount --pid --fork --kill-child --mount-proc bash "$0" "$@"
fi
prefix=$1 folder=$2 python=$(realpath "$3"); shift 3
python_home=$("$python" -c 'import sys; print(sys.base_prefix)')
arch=$(uname -m)-linux-gnu
ip link set lo up
[ ! -d /dev/bus/usb ] || mount -t tmpfs no-usb /dev/bus/usb  # leave real phones alone

unpacked() { if [ -e "$prefix/usr/bin/$1" ]; then echo "/opt/rig/usr/bin/$1"; else echo "/opt/rig/bin/$1"; fi; }

make_root() {
  local root=$folder/$1 box shell name names
  mkdir -p "$root"/{bin,etc,dev/pts,proc,tmp,small,disk,opt/{rig,python,tools},usr/lib/$arch,data/local/tmp,home/board/.ssh}
  ln -s usr/lib "$root/lib"; ln -s ../bin "$root/usr/bin"; ln -s "usr/lib/$arch" "$root/lib64"
  for name in /usr/lib/ld-linux*; do [ ! -e "$name" ] || ln -s "$arch/${name##*/}" "$root$name"; done
  mount --bind -o ro "/usr/lib/$arch" "$root/usr/lib/$arch"
  mount --bind -o ro "$prefix" "$root/opt/rig"
  mount --rbind -o ro "$python_home" "$root/opt/python"
  mount --rbind /proc "$root/proc"
  mount -t tmpfs -o size=1m small "$root/small"
  mount -t tmpfs -o size=256m disk "$root/disk"
  mkdir "$root/noexec"; mount -t tmpfs -o noexec,size=256m noexec "$root/noexec"
  for name in null zero urandom tty; do touch "$root/dev/$name"; mount --bind "/dev/$name" "$root/dev/$name"; done
  mount -t devpts -o newinstance,ptmxmode=666 pts "$root/dev/pts"; ln -s pts/ptmx "$root/dev/ptmx"
  printf '%s\n' /opt/rig/{,usr/}lib/$arch{,/android} "/usr/lib/$arch" >"$root/etc/ld.so.conf"
  ldconfig -X -r "$root" 2>/dev/null || true
  box=$(unpacked "$2")
  if [ "$2" = toybox ]; then shell=$(unpacked mksh) names=$(chroot "$root" "$box")
  else shell=$box names=$(chroot "$root" "$box" --list); fi
  "$python" -c 'import os, sys; [os.symlink(sys.argv[2], f"{sys.argv[1]}/{n}") for n in sys.argv[3].split()]' \
    "$root/bin" "$box" "$names"
  ln -sf "$shell" "$root/bin/sh"
  # A board has only the standard library, so -S hides the packages of the host's Python.
  printf '#!/bin/sh\nLD_LIBRARY_PATH=$LD_LIBRARY_PATH:/opt/python/lib exec /opt/python/bin/%s -S "$@"\n' "${python##*/}" \
    >"$root/opt/tools/python3"
  chmod +x "$root/opt/tools/python3"
  echo "board:$password_hash:2000:2000::/home/board:/bin/sh" >"$root/etc/passwd"
  echo 'open::2000:2000::/tmp:/bin/sh' >>"$root/etc/passwd"
  echo 'board:x:2000:' >"$root/etc/group"; echo /bin/sh >"$root/etc/shells"
  cp "$folder/id.pub" "$root/home/board/.ssh/authorized_keys"; chmod -R go-rwx "$root/home/board"
}

# start ROOT [WRAPPER...] -- DAEMON...
start() {
  local root=$1 wrapper=(); shift
  while [ "$1" != -- ]; do wrapper+=("$1"); shift; done; shift
  "${wrapper[@]}" env -i PATH=/bin HOME=/home/board "$(command -v unshare)" --user --map-user=2000 --map-group=2000 \
    --root="$folder/$root" "$@" </dev/null >>"$folder/$root.log" 2>&1 &
}

keygen() { "$prefix/usr/bin/ssh-keygen" -q -N '' "$@"; }
keygen -t ed25519 -f "$folder/id"
password_hash=$(openssl passwd -6 "${PASSWORD:-$RANDOM$RANDOM$RANDOM}")
make_root adbd toybox; make_root openssh toybox; make_root dropbear busybox; make_root qnx toybox
rm -f "$folder"/qnx/bin/{sha256sum,stat,flock,setsid,pgrep,pkill}

keygen -t ed25519 -f "$folder/openssh/etc/key"; cp "$folder/openssh/etc/key.pub" "$folder/openssh.pub"
cp "$folder/openssh.pub" "$folder/strict.pub"
keygen -t rsa -b 2048 -f "$folder/openssh/etc/rsa"; cp "$folder/openssh/etc/rsa.pub" "$folder/legacy.pub"
ln -s /opt/rig/usr/lib/openssh "$folder/openssh/usr/lib/openssh"
printf '%s\n' 'ListenAddress 127.0.0.1' 'PidFile none' 'UsePAM no' 'StrictModes no' 'PasswordAuthentication no' \
  'KbdInteractiveAuthentication no' 'Subsystem sftp internal-sftp' \
  'Match User open' 'PasswordAuthentication yes' 'PermitEmptyPasswords yes' >"$folder/openssh/etc/sshd_config"

set -m  # so that the daemons keep the default SIGINT
start openssh -- /opt/rig/usr/sbin/sshd -D -e -f /etc/sshd_config -p 2222 -h /etc/key
start openssh -- /opt/rig/usr/sbin/sshd -D -e -f /etc/sshd_config -p 2224 -h /etc/rsa -o HostKeyAlgorithms=ssh-rsa
start openssh -- /opt/rig/usr/sbin/sshd -D -e -f /etc/sshd_config -p 2226 -h /etc/key -o MaxSessions=1
for target in dropbear:2223 qnx:2225; do
  chroot "$folder/${target%:*}" /opt/rig/usr/bin/dropbearkey -t ed25519 -f /etc/key 2>/dev/null |
    grep ^ssh-ed25519 >"$folder/${target%:*}.pub"
  start "${target%:*}" -- /opt/rig/usr/sbin/dropbear -F -E -B -r /etc/key -P /tmp/pid -p "127.0.0.1:${target#*:}"
done
start adbd "$python" "$(dirname "$0")/without_vsock.py" -- /bin/env ADBD_PORT=15555 /opt/rig/usr/sbin/adbd
"$python" -IS "$(dirname "$0")/old_adbd.py" 15556 </dev/null >"$folder/old_adbd.log" 2>&1 &
set +m

mkdir "$folder/home"  # the adb server writes a key there
cat >"$folder/adb" <<EOF
#!/bin/sh
export HOME="$folder/home" TMPDIR="$folder" ADB_MDNS=0 ADB_EMU=0
export LD_LIBRARY_PATH="$prefix/usr/lib/$arch/android:$prefix/usr/lib/$arch"
exec "$prefix/usr/lib/android-sdk/platform-tools/adb" -P 15037 "\$@"
EOF
chmod +x "$folder/adb"
unset ADB_SERVER_SOCKET ANDROID_ADB_SERVER_ADDRESS
"$folder/adb" nodaemon server </dev/null >"$folder/server.log" 2>&1 &

for port in 2222 2223 2224 2225 2226 15555 15556 15037; do
  for _ in $(seq 400); do [ -z "$(ss -Hltn "sport = :$port")" ] || continue 2; sleep .05; done
  echo "nothing listens on port $port" >&2; cat "$folder"/*.log >&2; exit 1
done
"$@"
