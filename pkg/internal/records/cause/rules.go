package cause

import (
	"regexp"
	"strings"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
)

// rank orders findings from causes to effects. Within a rank, what happened first wins.
type rank int

const (
	// host: nothing on a machine can break its host.
	host rank = iota
	// fault: something broke or ran out. Any of these can bring on any other.
	fault
	// strain: something was about to run out.
	strain
	// stall: processes were waiting, usually for something above.
	stall
	// outage: the machine or one of its services did not run.
	outage
	// network: the network plugin needs all of the above.
	network
	// unexplained: the evidence only repeats that the machine failed.
	unexplained
)

// A rule recognizes one kind of line. Lines take these forms:
//
//	console: [  812.345678] Out of memory: Killed process 4021 (java)
//	condition: Ready=False KubeletNotReady: container runtime is down
//	event: SystemOOM: System OOM encountered, victim process: java, pid: 4021
//	cloud: SystemCheckFailed
type rule struct {
	class   v1alpha1.CauseClass
	rank    rank
	summary string
	// A line must match match, and must not match unless.
	match, unless *regexp.Regexp
	// when, if set, must hold too.
	when func(Evidence, line) bool
}

// rules is in order of rank, and a line belongs to the first rule that takes it. Each has samples in testdata.
var rules = []rule{{
	class: v1alpha1.CauseHostFailure, rank: host, summary: "The host under the instance failed.",
	match: anyOf(
		`^(cloud:|condition: InstanceHealthy=False) SystemCheckFailed`,
		`\[Hardware Error\]: (CPU \d+: Machine Check Exception|event severity: fatal)`,
		`Kernel panic - not syncing: Fatal (local )?([Mm]achine check|hardware error)`,
		`Uncorrected hardware memory error`,
	),
}, {
	// A container that meets its own limit prints "Memory cgroup out of memory" and "invoked oom-killer", and harms no node.
	class: v1alpha1.CauseOutOfMemory, rank: fault, summary: "The machine ran out of memory.",
	match: anyOf(
		`Out of memory( \(oom_kill_allocating_task\))?: Kill(ed)? process`,
		`oom-kill:constraint=.*,(global_oom|oom_memcg=/(kubepods|system|runtime)(\.slice)?),`,
		`Kernel panic - not syncing: (Out of memory|System is deadlocked on memory)`,
		`^event: SystemOOM:`,
	),
}, {
	class: v1alpha1.CauseDiskFull, rank: fault, summary: "A disk ran out of space.",
	match: anyOf(`[Nn]o space left on device`),
	// The kernel gives the same error when it runs out of watches or cgroups.
	unless: anyOf(`inotify`, `[Ff]ailed to (add .* )?watch`, `/sys/fs/cgroup`),
}, {
	class: v1alpha1.CauseStorage, rank: fault, summary: "A disk failed or stopped answering.",
	match: anyOf(
		`(I/O|critical medium|critical target) error,? (on )?dev(ice)? \w+`,
		`nvme\d+: (I/O .*timeout|controller is down|Device not ready|Removing after probe failure)`,
		`EXT4-fs error \(device`, `Aborting journal on device`, `Remounting filesystem read-only`,
		`XFS \(\S+\): .*([Cc]orruption|I/O [Ee]rror|Shutting down filesystem|has been shut down)`,
		`^condition: (StorageReady=False|ReadonlyFilesystem=True)`,
	),
	unless: anyOf(`dev(ice)? (loop|fd|sr)\d`),
}, {
	class: v1alpha1.CauseFileDescriptors, rank: fault, summary: "The machine or one of its services ran out of file descriptors.",
	match: anyOf(`VFS: file-max limit \d+ reached`, `[Tt]oo many open files`),
}, {
	class: v1alpha1.CauseProcessLimit, rank: fault, summary: "The machine could start no more processes.",
	match: anyOf(
		`fork rejected by pids controller`,
		`fork.*: [Rr]esource temporarily unavailable`,
		`failed to create new OS thread`, `pthread_create failed: Resource temporarily unavailable`,
		`^condition: KernelReady=False ForkFailedOutOfPID`,
	),
	// A pod has met its own limit.
	unless: anyOf(`pids controller in \S*[-/]pod[0-9a-f]`),
}, {
	class: v1alpha1.CauseAccelerator, rank: fault, summary: "A GPU or another accelerator failed.",
	match: anyOf(
		`NVRM: Xid \(\S+\): \d+,`, `GPU has fallen off the bus`, `NVRM: .*RmInitAdapter failed`, `SXid \(\S+\): \d+, Fatal`,
		`NEURON_HW_ERR=`,
		`^condition: AcceleratedHardwareReady=False`,
	),
	// These Xids are an application's own errors.
	unless: anyOf(`^(console|event): .*NVRM: Xid \(\S+\): (13|31|43|45),`),
}, {
	class: v1alpha1.CauseKernelLockup, rank: fault, summary: "The kernel locked up.",
	match: anyOf(
		`BUG: (soft|workqueue) lockup`, `(?i:hard LOCKUP)( on cpu|$)`, `not syncing: softlockup`,
		`rcu_\w+ (self-)?detected (expedited )?stalls?`,
		`^(event: KernelReady:|condition: KernelReady=False) SoftLockup`,
	),
}, {
	class: v1alpha1.CauseKernelPanic, rank: fault, summary: "The kernel crashed.",
	match: anyOf(
		`Kernel panic - not syncing`, `kernel BUG at \S+`, `Oops: .*\[#\d+\]`, `general protection fault.*\[#\d+\]`,
		`BUG: (kernel NULL pointer dereference|unable to handle)`, `Unable to handle kernel (NULL pointer|paging request)`,
	),
	unless: anyOf(`not syncing: hung_task`),
}, {
	class: v1alpha1.CauseOutOfMemory, rank: strain, summary: "The machine was short of memory.",
	match: anyOf(`^condition: MemoryPressure=True`, `^event: EvictionThresholdMet: Attempting to reclaim memory`),
}, {
	class: v1alpha1.CauseDiskFull, rank: strain, summary: "A disk was nearly full.",
	match: anyOf(`^condition: DiskPressure=True`, `^event: EvictionThresholdMet: Attempting to reclaim (ephemeral-storage|inodes)`),
}, {
	class: v1alpha1.CauseProcessLimit, rank: strain, summary: "The machine was short of process IDs.",
	match: anyOf(`^condition: PIDPressure=True`, `^event: EvictionThresholdMet: Attempting to reclaim pids`),
}, {
	class: v1alpha1.CauseKernelLockup, rank: stall, summary: "Processes hung in the kernel.",
	match: anyOf(`task .+:\d+ blocked for more than \d+ seconds`, `not syncing: hung_task`, `^condition: KernelDeadlock=True`),
}, {
	class: v1alpha1.CausePoweredOff, rank: outage, summary: "Something other than repair stopped or terminated the instance.",
	match: anyOf(`^(cloud:|condition: InstanceHealthy=False) (Stopped|Terminated)`),
}, {
	class: v1alpha1.CausePoweredOff, rank: outage, summary: "The operating system shut down.",
	match: anyOf(powerOff, `^condition: Ready=False .*node is shutting down`),
	when:  notOurDoing,
}, {
	class: v1alpha1.CauseBootstrap, rank: outage, summary: "The machine failed to set itself up and join the cluster.",
	match: anyOf(
		// systemd shortens a long name in the middle, so the description counts too.
		`(Failed to start|Dependency failed for) .*(nodeadm|Nodeadm|[Kk]ubelet|cloud-final|cloud user/final|sandbox.image)`,
		`(nodeadm-\w+|kubelet|sandbox-image)\.service: (Failed|Main process exited)`,
		`nodeadm(\[\d+\])?: .*(fatal|Command failed)`, `SDK .* retrying request \S+ attempt ([5-9]|\d\d)`,
		`Exited with error on line \d+`, `bootstrap\.sh(: .*(not found|No such file|Permission denied)| has been removed)`,
		`Failed (running /var/lib/cloud/|to run module scripts.user)`, `error execution phase \S+`,
		`Failed to start (Bottlerocket|User-specified setting|Generate additional settings|Applies settings|bootstrap container)`,
		`(early-boot-config|sundog|pluto)\[\d+\]: .*([Ee]rror|[Ff]ailed|Timed out)`,
		`Unable to register node`, `[Ff]ailed to run Kubelet`, `"command failed" err=".*kubelet`,
	),
	when: neverReported,
}, {
	class: v1alpha1.CauseContainerRuntime, rank: outage, summary: "The container runtime stopped working.",
	match: anyOf(
		`container runtime is down`, `PLEG is not healthy: pleg was last seen`, `Failed to start (containerd|crio|CRI-O)`,
		`\b(containerd|crio)\.service: (Failed with result|Main process exited|Watchdog timeout)`,
		`\bcontainerd\[\d+\]:? (segfault|panic:|fatal error:)`,
		`(containerd|crio)\.sock: connect: (connection refused|no such file)`,
		`^condition: (ContainerRuntimeReady=False|ContainerRuntimeUnhealthy=True)`,
	),
	unless: anyOf(`host.container`),
}, {
	class: v1alpha1.CauseNetworkPlugin, rank: network, summary: "The network plugin was not working.",
	match: anyOf(
		`NetworkPluginNotReady`, `cni (plugin not initialized|config uninitialized)`, `failed to (setup|set up) network for sandbox`,
		`^condition: (NetworkUnavailable=True|NetworkingReady=False)`,
	),
	when: notWhileBooting,
}, {
	class: v1alpha1.CauseUnknown, rank: unexplained, summary: "The cloud could not reach the operating system, and the evidence does not say why.",
	match: anyOf(`^(cloud:|condition: InstanceHealthy=False) InstanceCheckFailed`),
}}

const powerOff = `reboot: (Power down|System halted)|Power key pressed|System is powering down|Reached target .*Power.Off`

// notOurDoing holds unless repair may have begun the shutdown, or the machine has started again since.
func notOurDoing(e Evidence, l line) bool { return e.RepairedAt.IsZero() && !l.restarted }

// neverReported holds for a machine that did not start and whose kubelet does not say why. Many a machine works well after
// a script has failed.
func neverReported(e Evidence, _ line) bool {
	for _, o := range e.Observations {
		for _, c := range o.Conditions {
			if c.Type == "Ready" && c.Status == "False" {
				return false
			}
		}
	}
	return e.Starting
}

// notWhileBooting leaves out what every kubelet prints until its network plugin has started.
func notWhileBooting(_ Evidence, l line) bool { return !l.booting }

func anyOf(patterns ...string) *regexp.Regexp { return regexp.MustCompile(strings.Join(patterns, "|")) }

func (r rule) takes(e Evidence, l line) bool {
	return r.match.MatchString(l.text) && (r.unless == nil || !r.unless.MatchString(l.text)) && (r.when == nil || r.when(e, l))
}
