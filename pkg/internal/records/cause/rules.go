package cause

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
)

// rank orders findings from causes to effects. Within a rank, what happened first wins.
type rank int

const (
	// host: nothing on a machine can break its host.
	host rank = iota
	// volume: nor can it break the service behind its volumes.
	volume
	// fault: something broke or ran out. Any of these can bring on any other.
	fault
	// strain: something was about to run out.
	strain
	// stall: a device did not answer or was not there. A machine that is starved of memory or CPU says so too.
	stall
	// hang: processes were waiting, usually for something above.
	hang
	// outage: the machine or one of its services did not run.
	outage
	// network: the network plugin needs all of the above.
	network
	// unexplained: the evidence only repeats that the machine failed.
	unexplained
	// uneventful: the evidence shows that nothing failed where we can see.
	uneventful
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
	when circumstance
}

// rules is in order of rank, and a line belongs to the first rule that takes it. Each has samples in testdata.
// The kubelet, containerd and nodeadm log to the journal, so a console shows only systemd's verdict on them.
var rules = []rule{{
	class: v1alpha1.CauseHostFailure, rank: host, summary: "The host under the instance failed.",
	match: anyOf(
		`^(cloud:|condition: InstanceHealthy=False) SystemCheckFailed`,
		`\[Hardware Error\]: (CPU \d+: Machine Check Exception|event severity: fatal)`,
		`Kernel panic - not syncing: Fatal (local )?([Mm]achine check|hardware error)`,
		`Uncorrected hardware memory error`,
	),
}, {
	class: v1alpha1.CauseStorage, rank: volume, summary: "The cloud reports that an attached volume completes no I/O.",
	match: anyOf(`^cloud: VolumeCheckFailed`),
}, {
	// A container that meets its own limit prints "Memory cgroup out of memory" and "invoked oom-killer", and harms no node.
	class: v1alpha1.CauseOutOfMemory, rank: fault, summary: "The machine ran out of memory.",
	match: anyOf(
		`Out of memory( \(oom_kill_allocating_task\))?: Kill(ed)? process`,
		`oom-kill:constraint=.*,(global_oom|oom_memcg=/(kubepods|system|runtime|podruntime)(\.slice)?),`,
		`Kernel panic - not syncing: (Out of memory|System is deadlocked on memory)`,
		`Memory cgroup out of memory: Killed process \d+ \((kubelet|containerd)\).* oom_score_adj:-999`,
		`^event: SystemOOM:`,
	),
}, {
	// A quiet kernel does not say whether the cgroup was one container's or that of all pods. What follows does.
	class: v1alpha1.CauseOutOfMemory, rank: fault, summary: "The machine ran out of memory, and then locked up.",
	match: anyOf(`Memory cgroup out of memory: Kill(ed)? process`),
	when:  followedBy(2*time.Minute, lockedUp),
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
		`NVRM: Xid \(\S+\): \d+,`, `NVRM: .*fallen off the bus`, `NVRM: .*(RmInitAdapter failed|GSP Timeout)`, `SXid \(\S+\): \d+, Fatal`,
		`NEURON_HW_ERR=`,
		`^condition: AcceleratedHardwareReady=False`,
	),
	// These Xids are an application's own errors.
	unless: anyOf(`^(console|event): .*NVRM: Xid \(\S+\): (13|31|43|45),`),
}, {
	class: v1alpha1.CauseKernelLockup, rank: fault, summary: "The kernel locked up.",
	match: anyOf(
		lockedUp, `(?i:hard LOCKUP)( on cpu|$)`, `not syncing: softlockup`,
		`^(event: KernelReady:|condition: KernelReady=False) SoftLockup`,
	),
}, {
	class: v1alpha1.CauseKernelPanic, rank: fault, summary: "The kernel crashed.",
	match: anyOf(
		`Kernel panic - not syncing`, `kernel BUG at \S+`, `: [0-9a-f]{4,16} \[#\d+\]`,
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
	// EBS's NVMe timeout is 49 days, so a stall gives no I/O error. A quiet kernel prints the task's name and no stack.
	class: v1alpha1.CauseStorage, rank: stall, summary: "A file system hung, waiting for its disk.",
	match: anyOf(`task (jbd2|xfsaild)/` + blocked),
}, {
	class: v1alpha1.CauseStorage, rank: stall, summary: "Processes hung, waiting for a disk.",
	match: anyOf(`task ` + blocked),
	// A frame after a question mark is stale. io_schedule proves nothing, since NFS waits there too.
	when: followedBy(2*time.Second, `[^?] _*(blk_mq_|submit_bio|rq_qos_wait|wbt_wait|jbd2_|xlog_|xfs_log_force|xfs_buf_iowait)[\w.]*\+0x`),
}, {
	class: v1alpha1.CauseStorage, rank: stall, summary: "A volume was missing or could not be mounted at boot.",
	match: anyOf(`Timed out waiting for device .*ROCKET-DATA`, `Dependency failed for .*Local File Systems`, `Failed to start .*Prepare Local (Filesystem|Directory)`),
}, {
	class: v1alpha1.CauseNetwork, rank: stall, summary: "The network interface stopped sending.",
	match: anyOf(
		`NETDEV WATCHDOG: .*transmit queue \d+ timed out`,
		`\bena\b.*(Tx that wasn't completed on time|TX hasn't completed|lost tx completions|Transmit time ?out|Keep alive watchdog timeout)`,
	),
}, {
	// Ubuntu boots on after this, often with a working network.
	class: v1alpha1.CauseNetwork, rank: stall, summary: "The network did not come up at boot.",
	match: anyOf(`Failed to start .*(Wait for Network|wicked)`),
	when:  followedBy(time.Minute, `Dependency failed for .*(Bottlerocket|[Kk]ubelet|Network is Online)`),
}, {
	class: v1alpha1.CauseNetwork, rank: stall, summary: "Windows found no network at boot.",
	match: anyOf(`Failed to find primary network interface`, `Still waiting for meta-data accessibility`),
	when:  not(followedBy(time.Hour, windowsReady+`|Meta-data is now available`)),
}, {
	class: v1alpha1.CauseBootstrap, rank: stall, summary: "The image did not boot.",
	match: anyOf(
		`Failed to (mount|start) .*(/sysroot|Switch Root)`, `dracut.*: Could not boot`, `ALERT! .* does not exist`,
		`(Entering|You are in) emergency mode`, `Start(ing|ed) .*Emergency Shell`,
	),
}, {
	// It may be a disk, NFS, memory or a bug, and each needs other advice.
	class: v1alpha1.CauseUnknown, rank: hang, summary: "Processes hung in the kernel.",
	match: anyOf(`task `+blocked, `not syncing: hung_task`, `^condition: KernelDeadlock=True`),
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
		`Exited with error on line \d+`, `bootstrap\.sh(: .*(not found|No such file|Permission denied)| has been removed)`,
		`Failed (running /var/lib/cloud/|to run module scripts.user)`, `error execution phase \S+`,
		`Failed to start (Bottlerocket|User-specified setting|Generate additional settings|Applies settings|bootstrap container)`,
		`Dependency failed for Bottlerocket`, `Failed to start Load \w+ kernel modules`,
		settingsProgram+` .*([Ee]rror|[Ff]ailed|Timed out|Unable to)`,
		`Error EC2Launch service is stopping`,
	),
	when: neverReported,
}, {
	class: v1alpha1.CauseContainerRuntime, rank: outage, summary: "The container runtime stopped working.",
	match: anyOf(
		`container runtime is down`, `PLEG is not healthy: pleg was last seen`, `Failed to start (containerd|crio|CRI-O)`,
		`\bcontainerd\[\d+\]:? segfault`,
		`^(condition|event): .*(containerd|crio)\.sock: connect: (connection refused|no such file)`,
		`^condition: (ContainerRuntimeReady=False|ContainerRuntimeUnhealthy=True)`,
	),
	unless: anyOf(`host.container`),
}, {
	class: v1alpha1.CauseNetworkPlugin, rank: network, summary: "The network plugin was not working.",
	match: anyOf(
		`^(condition|event): .*(NetworkPluginNotReady|cni (plugin not initialized|config uninitialized)|failed to set ?up network for sandbox)`,
		`^condition: (NetworkUnavailable=True|NetworkingReady=False)`,
	),
}, {
	class: v1alpha1.CauseUnknown, rank: unexplained, summary: "The cloud could not reach the operating system, and the evidence does not say why.",
	match: anyOf(`^(cloud:|condition: InstanceHealthy=False) InstanceCheckFailed`),
}, {
	class: v1alpha1.CauseNeverJoined, rank: uneventful,
	summary: "The machine booted and never joined. Check the node role's access entry, the security groups, the cluster's endpoint and the user data.",
	match:   anyOf(`Started .*[Kk]ubelet`, `Reached target .*Multi-User System`, `Cloud-init v\. \S+ finished`, `^console: \S+ login:$`, windowsReady),
	when:    neverJoined,
}}

const (
	powerOff     = `reboot: (Power down|System halted)|Power key pressed|System is powering down|Reached target .*Power.Off`
	lockedUp     = `BUG: (soft|workqueue) lockup|rcu_\w+ (self-)?detected (expedited )?stalls?`
	blocked      = `.+:\d+ blocked for more than \d+ seconds`
	windowsReady = `Windows is Ready to use`
)

// A circumstance is what must hold besides the words of a line.
type circumstance func(Evidence, line) bool

// followedBy holds if a line with the pattern came within that time.
func followedBy(within time.Duration, pattern string) circumstance {
	sequel := regexp.MustCompile(pattern)
	return func(_ Evidence, l line) bool {
		return slices.ContainsFunc(l.later, func(next line) bool { return next.at.Sub(l.at) <= within && sequel.MatchString(next.text) })
	}
}

func not(holds circumstance) circumstance {
	return func(e Evidence, l line) bool { return !holds(e, l) }
}

func neverJoined(e Evidence, _ line) bool { return e.Starting && !e.Joined }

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

func anyOf(patterns ...string) *regexp.Regexp { return regexp.MustCompile(strings.Join(patterns, "|")) }

func (r rule) takes(e Evidence, l line) bool {
	if !r.match.MatchString(l.text) {
		return false
	}
	if r.unless != nil && r.unless.MatchString(l.text) {
		return false
	}
	return r.when == nil || r.when(e, l)
}
