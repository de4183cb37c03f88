# A machine's first process, run by busybox in new namespaces. When it ends, so does everything on the machine.
set -eu

# Nothing that is mounted from here on reaches the machine's host.
mount --make-rprivate /
mount -t proc proc /proc
mount -t tmpfs tmpfs /run
mkdir /run/config /run/volumes /run/tools /run/bin /run/cni /run/sysctl
mount --bind "$CONFIG" /run/config
mount --bind "$VOLUMES" /run/volumes
mount --bind "$TOOLS" /run/tools
touch /run/bin/kubelet /run/bin/etcd /run/bin/csi-node
mount --bind "$KUBELET" /run/bin/kubelet
mount --bind "$ETCD" /run/bin/etcd
mount --bind "$CSI_NODE" /run/bin/csi-node
for folder in /var/lib /var/log /tmp; do
  mount -t tmpfs tmpfs $folder
done

# The kubelet sets these for the whole kernel, unless they already have its values.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=/run/sysctl/$(basename "${setting%=*}")
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
# A kubelet tells a reboot by this.
cat /proc/sys/kernel/random/uuid >/run/sysctl/boot_id
mount --bind /run/sysctl/boot_id /proc/sys/kernel/random/boot_id
# With no name server, an image that is missing is not looked for anywhere.
[ ! -e /etc/resolv.conf ] || mount --bind /dev/null /etc/resolv.conf

# The host's files and cgroups can be read but not changed. A rootless runc makes do without a cgroup.
for folder in / $(awk '$3 ~ /^cgroup2?$/ { print $2 }' /proc/mounts); do
  mount -o remount,bind,ro "$folder"
done
mount -o remount,bind,ro /run/tools
printf '#!/bin/sh\nexec /run/tools/runc --rootless=true "$@"\n' >/run/bin/runc
chmod +x /run/bin/runc
mount --make-rshared /

hostname "$NODE"
ip link set lo up
# Links, so that one machine's plugin can be swapped for a broken one.
ln -s /run/tools/ptp /run/tools/host-local /run/tools/loopback /run/cni/
mkdir -p /var/lib/kubelet/plugins_registry

export PATH=/run/bin:/run/tools:/usr/sbin:/usr/bin:/sbin:/bin
containerd --config /run/config/containerd.toml &
echo $! >/run/containerd.pid
csi-node -driver "$DRIVER" -instance "$INSTANCE" -volumes /run/volumes -socket /var/lib/kubelet/plugins_registry/csi.sock &

# One layer of busybox serves for the pods and their sandboxes.
mkdir -p /tmp/layer/bin /tmp/image
cp /run/tools/busybox /tmp/layer/bin/
for name in sh sleep; do
  ln -s busybox /tmp/layer/bin/$name
done
cd /tmp/image
tar -cf layer.tar -C /tmp/layer bin
printf '{"os":"linux","architecture":"%s","config":{"Cmd":["/bin/sleep","1000000"]},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
  "$ARCH" "$(sha256sum layer.tar | cut -d ' ' -f 1)" >config.json
printf '[{"Config":"config.json","RepoTags":["%s"],"Layers":["layer.tar"]}]' "$IMAGE" >manifest.json
tar -cf /tmp/image.tar layer.tar config.json manifest.json
cd /
until [ -S /run/containerd/containerd.sock ] && ctr -n k8s.io images import --snapshotter native /tmp/image.tar; do
  sleep 0.2
done
until ip address show eth0 2>/dev/null | grep -q "$ADDRESS"; do
  sleep 0.2
done

kubelet --config /run/config/kubelet.yaml --kubeconfig /run/config/kubeconfig --node-ip "$ADDRESS" \
  --provider-id "$PROVIDER_ID" --node-labels "$LABELS" --register-with-taints "$TAINT" &
echo $! >/run/kubelet.pid

# Nothing is restarted, so what a test stops stays stopped. Waiting also reaps the orphans.
while :; do
  sleep 1000000 &
  wait $!
done
