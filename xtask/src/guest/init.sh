#!/bin/busybox sh
# The guest's first process. Its root is the host's, read-only, under the guest's tools and a layer of memory.
set -e
/bin/busybox --install -s /bin
mkdir -p /proc /layers /root
mount -t proc proc /proc
for module in $MODULES; do modprobe "$module"; done

share() {
    mkdir -p "$2"
    mount -t 9p -o "trans=virtio,version=9p2000.L,msize=524288,$3" "$1" "$2"
}
mount -t tmpfs layers /layers
for name in host tools zfs; do share $name /layers/$name ro,cache=loose; done
mkdir /layers/upper /layers/work
mount -t overlay -o lowerdir=/layers/zfs:/layers/tools:/layers/host,upperdir=/layers/upper,workdir=/layers/work root /root
mount -t proc proc /root/proc
mount -t sysfs sysfs /root/sys
mount -t devtmpfs dev /root/dev
mount -t tmpfs run /root/run
share job /root/run/job cache=mmap
share out /root/out cache=mmap
exec switch_root /root /bin/bash /run/job/run
