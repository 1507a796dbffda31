# Runs as the first process of new namespaces, and keeps a kubelet away from the host. Then it becomes its arguments.
set -eu
[ $$ = 1 ] || { echo "this must be started by unshare" >&2; exit 1; }

ip link set lo up
ip address add "$NODE_ADDRESS/32" dev lo

# Without -n, mount would keep its books in the host's /run.
for folder in $PRIVATE_FOLDERS; do
  mount -n -t tmpfs -o mode=755,size=4g tmpfs "$folder"
done

# A kubelet sets host-wide kernel tunables. It gets no way to, and is shown the values that it insists on.
mount --bind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
for tunable in kernel/panic=10 kernel/panic_on_oops=1 vm/overcommit_memory=1; do
  file=$(mktemp -p /run)
  echo "${tunable#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${tunable%=*}"
done

# unshare has cut every mount off from the host's, so this shares them only with the containers.
mount --make-rshared /
exec "$@"
