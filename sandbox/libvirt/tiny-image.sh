#!/bin/sh
# Builds a bootable disk image from Debian's kernel and busybox in the directory $1, unless it exists, and prints its path.
set -eu
script_directory=$(cd "$(dirname "$0")" && pwd)
image="$1/tiny-$(cat "$0" "$script_directory/guest-init.sh" | cksum | cut -d ' ' -f 1).qcow2"

if [ ! -e "$image" ]; then
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  chmod 777 "$work"
  cd "$work"
  # The kernel is only unpacked: installing it would change how this machine boots.
  apt-get download -qq "$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/.*Depends: //p' | head -n 1)" >&2
  dpkg-deb -x ./*.deb kernel
  mkdir -p root/bin root/modules root/proc root/sys root/dev root/www/seed "$1"
  order=10
  for name in virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci failover net_failover \
    virtio_net virtio_blk qemu_fw_cfg cdrom isofs button evdev; do
    order=$((order + 1))
    find kernel -name "$name.ko*" -exec cp {} "root/modules/$order-$name.ko" \;
  done
  cp "$(command -v busybox)" root/bin/
  install -m 755 "$script_directory/guest-init.sh" root/init
  cat >root/bin/lease <<'SCRIPT'
#!/bin/sh
[ "$1" = bound ] || exit 0
ip address add "$ip/$mask" dev eth0
echo "$ip" >/www/address
echo "$serverid" >/www/gateway
nslookup -type=a "any.apps.$domain" "$serverid" >/www/apps &
SCRIPT
  chmod 755 root/bin/lease
  (cd root && find . | busybox cpio -o -H newc 2>/dev/null) >initrd
  printf 'DEFAULT linux\nLABEL linux\nKERNEL vmlinuz\nAPPEND initrd=initrd console=ttyS0 quiet mitigations=off cryptomgr.notests\n' >syslinux.cfg
  cp kernel/boot/vmlinuz-* vmlinuz
  mformat -C -T 49152 -h 16 -s 32 -i disk ::
  syslinux --install disk
  mcopy -i disk vmlinuz initrd syslinux.cfg ::
  qemu-img convert -f raw -O qcow2 disk "$image.draft"
  mv "$image.draft" "$image"
fi
echo "$image"
