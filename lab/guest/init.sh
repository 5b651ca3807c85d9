#!/bin/busybox sh
# The initramfs's /init: makes the host's files the root.
set -e
mkdir /proc
/bin/busybox mount -t proc proc /proc # the shell finds busybox's other commands through it

read -r command_line </proc/cmdline
for module in /modules/*; do
	# Unlike modprobe, insmod does not look for the module's options on the command line.
	options=
	for word in $command_line; do
		case $word in "${module#*.}".*) options="$options ${word#*.}" ;; esac
	done
	insmod "$module" $options
done

mkdir /host /changes /new
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,noxattr,ro,cache=loose host /host
mount -t tmpfs changes /changes
mkdir -m 755 /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work root /new

cd /new
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t devtmpfs devtmpfs dev
mount -t tmpfs -o mode=755 run run
mkdir -p dev/pts dev/shm run/lock
mount -t devpts devpts dev/pts
mount -t tmpfs shm dev/shm
mount -t tracefs tracefs sys/kernel/tracing || true # lockdown=confidentiality has none
mount -t securityfs securityfs sys/kernel/security
mount -t debugfs debugfs sys/kernel/debug
mount -t bpf bpf sys/fs/bpf
mount -t cgroup2 cgroup2 sys/fs/cgroup
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
echo guest >/proc/sys/kernel/hostname

cp /bin/busybox /guest/
cp -r /guest run/guest
exec switch_root /new /run/guest/busybox sh /run/guest/start.sh
