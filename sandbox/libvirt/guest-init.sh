#!/bin/busybox sh
# The init process of the test image. It serves the boot config on port 80, and counts boots on the disk.
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do insmod "$module"; done

write_sector() { printf '%-511s\n' "$2" | dd of=/dev/vda seek="$1" conv=fsync 2>/dev/null; }
read_sector() { dd if=/dev/vda skip="$1" count=1 2>/dev/null | tr -d ' \000'; }
boots=$(($(read_sector 70000) + 1))
echo $boots >/www/boots
read_sector 70001 >/www/last-stop
write_sector 70000 $boots
write_sector 70001 forced
cat /sys/firmware/qemu_fw_cfg/by_name/opt/com.coreos/config/raw >/www/ignition
mount -t iso9660 -o ro /dev/vdb /www/seed

ip link set eth0 up
udhcpc -q -t 60 -T 1 -i eth0 -s /bin/lease
httpd -h /www

# A node of the simulated OKD forwards its ports to the simulator, and reports its Ignition config.
if grep -q /etc/sandbox-role /www/ignition; then
  gateway=$(cat /www/gateway)
  nc -ll -p 6443 -e nc "$gateway" 16443 &
  nc -ll -p 22623 -e true &
  wget -q -O /dev/null --post-file /www/ignition "http://$gateway:18080/$(cat /www/address)" &
fi

button=$(grep -l 'Power Button' /sys/class/input/event*/device/name | cut -d / -f 5)
dd if="/dev/input/$button" of=/dev/null bs=24 count=1
write_sector 70001 clean
poweroff -f
