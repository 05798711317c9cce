# Readies the guest and runs its job. An error ends the first process, which stops the guest with no exit code.
set -eu
export PATH=/run/bin:/usr/sbin:/usr/bin HOME=/root FSAGE_GUEST=1
cp -r /run/job/bin /run/bin
ln -s /proc/self/fd /dev/fd
busybox ip link set lo up
echo /usr/bin/kmod-probe >/proc/sys/kernel/modprobe
printf '#!/bin/sh\nexec busybox modprobe "$@"\n' >/usr/bin/kmod-probe
chmod +x /usr/bin/kmod-probe
busybox modprobe loop
if [ -e /usr/sbin/zpool ] && [ -d "/lib/modules/$(uname -r)/zfs" ]; then busybox modprobe zfs; fi

# These are vda and so on, like a virtual host's own disks, so each is known by its serial number alone.
for disk in /sys/block/vd*; do ln -s "${disk##*/}" "/dev/$(cat "$disk/serial")"; done
mkfs.ext4 -q -T largefile -N 20000 -J size=16 -E lazy_itable_init=0,lazy_journal_init=1,nodiscard /dev/scratch0
mount -t ext4 /dev/scratch0 /var/tmp
mountpoint -q /var/tmp
chmod 1777 /var/tmp
cd /var/tmp

mapfile -d '' words </run/job/words
code=0
"${words[@]}" </dev/null >>/run/job/stdout 2>>/run/job/stderr || code=$?
echo $code >/run/job/code
sync /run/job/code
exec busybox poweroff -nf
