#!/bin/sh
# Runs a libvirtd with isolated state. Start this script in new mount and PID namespaces, in an empty directory.
set -eu
mount -t sysfs sysfs /sys
ip link set lo up
mkdir -p etc run lib log cache drivers pool dev

# Without /dev/kvm, guests are emulated, which works on every machine.
mount -t tmpfs tmpfs dev
mkdir dev/net dev/pts
for device in null zero full random urandom tty net/tun; do
  cp -a "/dev/$device" "dev/$device"
done
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd
ln -s /proc/self/fd/0 dev/stdin
mount --rbind dev /dev

# A login over SSH must not read the real root's files.
printf '%s\n' "root:x:0:0::$PWD:/bin/sh" 'libvirt-qemu:x:64055:64055::/nonexistent:/bin/false' >passwd
grep -Ev '^(root|libvirt-qemu):' /etc/passwd >>passwd
grep -Ev '^(libvirt-qemu|kvm):' /etc/group >group
printf 'libvirt-qemu:x:64055:\nkvm:x:64056:\n' >>group
printf 'auth_unix_rw = "none"\nunix_sock_rw_perms = "0700"\n' >etc/libvirtd.conf
printf '%s\n' 'security_driver = "none"' 'cgroup_controllers = []' 'namespaces = []' 'stdio_handler = "file"' \
  'remember_owner = 0' >etc/qemu.conf
for driver in qemu network storage secret; do
  ln -s /usr/lib/*/libvirt/connection-driver/libvirt_driver_$driver.so drivers/
done
for pair in passwd:/etc/passwd group:/etc/group etc:/etc/libvirt run:/run lib:/var/lib log:/var/log cache:/var/cache; do
  mount --bind "${pair%:*}" "${pair#*:}"
done

# Probing QEMU's capabilities takes seconds, so the sandboxes share the cache.
mkdir -p "$1" /var/cache/libvirt/qemu/capabilities /var/lib/misc /run/sshd
mount --bind "$1" /var/cache/libvirt/qemu/capabilities
# This shell remains PID 1, to reap libvirt's orphaned daemons.
LIBVIRT_DRIVER_DIR="$PWD/drivers" libvirtd &
wait
