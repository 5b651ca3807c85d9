# Runs as process 1 on the host's files: sets up the network and the shared folder, then the command.
set -e
cd /run/guest
. ./settings

mkdir -p /lib/modules
mount -t tmpfs -o mode=755 modules /lib/modules
ln -s "$modules" /lib/modules/
# The host's blacklists and options are meant for its own hardware.
[ ! -d /etc/modprobe.d ] || mount -t tmpfs -o mode=755 options /etc/modprobe.d

# Drivers for the NICs that --qemu-arg added.
for device in /sys/bus/pci/devices/*; do
	read -r class <"$device/class"
	case $class in
	0x02*) [ -e "$device/driver" ] || "$modprobe" -q "$(cat "$device/modalias")" || true ;;
	esac
done

# The kernel names NICs in the order that it finds them; the wiring names them by MAC address.
# Added ones follow in the order of their slots, which is that of the command line.
spare=$first_spare
for device in /sys/bus/pci/devices/*; do
	for nic in "$device"/net/* "$device"/virtio*/net/*; do
		[ -e "$nic" ] || continue
		read -r mac <"$nic/address"
		find_place "$mac"
		if [ -z "$place" ]; then
			place="name eth$spare"
			spare=$((spare + 1))
		fi
		echo "link set ${nic##*/} name was-${nic##*/}" >&3
		echo "link set was-${nic##*/} $place"
	done
done 3>unname.ip >name.ip

# No router solicitations or address checks, which would be stray packets and timers.
echo 1 >/proc/sys/net/core/devconf_inherit_init_net
for settings in /proc/sys/net/ipv6/conf/*; do
	echo 0 >"$settings/accept_dad"
	echo 0 >"$settings/router_solicitations"
done
cat namespaces.ip unname.ip name.ip router.ip | "$ip" -batch -
for host in $hosts; do
	"$ip" -netns "$host" -batch "$host.ip"
done
echo 1 >/proc/sys/net/ipv4/ip_forward
echo 1 >/proc/sys/net/ipv6/conf/all/forwarding

# Uncached, so that host and guest see each other's writes. Python's own files may lie inside
# (a .venv), and keep the cached view: that makes imports several times faster.
mkdir -p python "$folder"
[ -z "$python" ] || mount -o bind "$python" python
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,noxattr,cache=mmap folder "$folder"
[ -z "$python" ] || mount -o bind python "$python"

for port in $router_ports; do
	until read -r state <"/sys/class/net/$port/operstate" && [ "$state" = up ]; do
		usleep 20000
	done
done

for port in /sys/class/virtio-ports/*; do
	read -r name <"$port/name" || continue
	case $name in
	latprobe.control) control=/dev/${port##*/} ;;
	latprobe.input) input=/dev/${port##*/} ;;
	esac
done

cd "$folder"
start_relay "$control" "$input"
