package api_test

import (
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

const repairPath = "spec.disruption.repair."

// policy returns a block with one valid policy that also has the given fields.
func policy(fields string) string {
	return "{policies: [{conditionType: Ready, conditionStatus: Unknown, " + fields + "}]}"
}

func policyOn(conditionType, status string) string {
	return "{policies: [{conditionType: " + conditionType + ", conditionStatus: " + status + "}]}"
}

// policies returns a block with n of the policies that cost CEL the most.
func policies(n int) string {
	one := "{conditionType: " + letters(316) + ", conditionStatus: Unknown, reasonRegex: " + letters(1024) +
		", toleration: " + longest + ", terminationGracePeriod: " + longest + "},"
	return "{policies: [" + strings.Repeat(one, n) + "]}"
}

func letters(n int) string { return strings.Repeat("a", n) }

var _ = DescribeTable("A repair block is refused, naming the field and no other",
	func(ctx SpecContext, field, block string) {
		err := admit(ctx, repairing(block))
		Expect(refusedFields(err)).To(HaveEach(repairPath+field), "got: %v", err)
	},
	EntryDescription("%s in %.100s"),
	Entry(nil, "mode", "{mode: enabled}"),
	Entry(nil, "mode", `{mode: ""}`),
	Entry(nil, "probation", "{probation: 300}"),
	Entry(nil, "policies", policies(51)),
	Entry(nil, "policies[0].action", policy("action: Delete")),
	Entry(nil, "policies[0].action", policy("action: cordon")),
	Entry(nil, "policies[0].priority", policy("priority: -1")),
	Entry(nil, "policies[0].priority", policy("priority: 101")),
	Entry(nil, "policies[0].reasonRegex", policy("reasonRegex: "+letters(1025))),
	Entry(nil, "policies[0].conditionType", "{policies: [{conditionStatus: Unknown}]}"),
	Entry(nil, "policies[0].conditionType", policyOn(`""`, "Unknown")),
	Entry(nil, "policies[0].conditionType", policyOn(letters(317), "Unknown")),
	Entry(nil, "policies[0].conditionStatus", "{policies: [{conditionType: Ready}]}"),
	Entry(nil, "policies[0].conditionStatus", policyOn("Ready", "Maybe")),
	Entry(nil, "policies[0].conditionStatus", policyOn("Ready", "False")), // unquoted, so a boolean
	Entry(nil, "policies[0].conditionStatus", policyOn("Ready", `"True"`)),
	Entry(nil, "stormThreshold", "{stormThreshold: 101%}"),
	Entry(nil, "stormThreshold", "{stormThreshold: -1%}"),
	Entry(nil, "stormThreshold", "{stormThreshold: 2.5%}"),
	Entry(nil, "stormThreshold", "{stormThreshold: -1}"),
	Entry(nil, "stormThreshold", `{stormThreshold: "-1"}`),
	Entry(nil, "stormThreshold", "{stormThreshold: 0.2}"),
	Entry(nil, "stormThreshold", "{stormThreshold: half}"),
	Entry(nil, "stormThreshold", `{stormThreshold: ""}`),
	Entry(nil, "rateLimit.nodes", `{rateLimit: {nodes: 101%}}`),
	Entry(nil, "rateLimit.nodes", `{rateLimit: {nodes: 2.5%}}`),
	Entry(nil, "rateLimit.nodes", `{rateLimit: {nodes: -1}}`),
	Entry(nil, "rateLimit.nodes", `{rateLimit: {nodes: 0.5}}`),
	Entry(nil, "rateLimit.nodes", `{rateLimit: {nodes: half}}`),
	Entry(nil, "rateLimit.nodes", `{rateLimit: {nodes: ""}}`),
	Entry(nil, "rateLimit.nodes", `{rateLimit: {nodes: 2147483648}}`),
	Entry(nil, "rateLimit", "{rateLimit: 5}"),
	Entry(nil, "localVolumes", "{localVolumes: Delete}"),
	Entry(nil, "localVolumes", "{localVolumes: keep}"),
	Entry(nil, "localVolumes", `{localVolumes: ""}`),
	Entry(nil, "backoff.initial", "{backoff: {initial: 61s, max: 1m}}"),
	Entry(nil, "backoff.max", "{backoff: {max: 1d}}"),
	Entry(nil, "flapping.transitions", "{flapping: {transitions: 0}}"),
	Entry(nil, "flapping.transitions", "{flapping: {transitions: 1}}"),
	Entry(nil, "flapping.transitions", "{flapping: {transitions: 51}}"),
	Entry(nil, "preserve.nodes", "{preserve: {nodes: -1}}"),
	// A number that does not fit its Go field would make the pool unreadable.
	Entry(nil, "stormThreshold", "{stormThreshold: 2147483648}"),
	Entry(nil, "stormThreshold", `{stormThreshold: "2147483648"}`),
	Entry(nil, "preserve.nodes", "{preserve: {nodes: 2147483648}}"),
)

var _ = DescribeTable("A refusal says what is wanted",
	func(ctx SpecContext, block, message string) {
		Expect(admit(ctx, repairing(block))).To(MatchError(ContainSubstring(message)))
	},
	EntryDescription("%s: %s"),
	Entry(nil, "{backoff: {initial: 2h}}", "2h must not be above backoff.max, which is 1h"),
	Entry(nil, "{backoff: {max: 1m}}", "2m must not be above backoff.max, which is 1m"),
	Entry(nil, "{probation: 1d}", "such as 90s, 10m or 1h30m"),
	Entry(nil, "{probation: 2562048h}", "under 292 years"),
	Entry(nil, "{terminationGracePeriod: never}", "must be Never, or a duration"),
	Entry(nil, policy("action: Taint"), `"Cordon"`),
	Entry(nil, "{probaton: 5m}", `unknown field "spec.disruption.repair.probaton"`),
)

var _ = DescribeTable("A repair block is accepted",
	func(ctx SpecContext, block string) {
		Expect(admit(ctx, repairing(block))).To(Succeed())
	},
	EntryDescription("%.100s"),
	Entry(nil, "{mode: DryRun}"),
	Entry(nil, "{mode: Disabled}"),
	Entry(nil, "{policies: []}"),
	Entry(nil, policies(50)),
	Entry(nil, policy("action: Reboot, priority: 100")),
	Entry(nil, policy("action: Cordon")),
	Entry(nil, policy("action: Cordon, terminationGracePeriod: Never")),
	Entry(nil, policy(`action: Ignore, priority: 0, reasonRegex: ""`)),
	Entry(nil, policyOn("Ready", `"False"`)),
	Entry(nil, policyOn("example.com/KernelDeadlock", `"True"`)),
	Entry(nil, "{stormThreshold: 0%}"),
	Entry(nil, "{stormThreshold: 100%}"),
	Entry(nil, "{stormThreshold: 3}"),
	Entry(nil, `{stormThreshold: "3"}`),
	Entry(nil, "{stormThreshold: 500}"),
	Entry(nil, `{rateLimit: {nodes: 0%}}`),
	Entry(nil, `{rateLimit: {nodes: 100%}}`),
	Entry(nil, `{rateLimit: {nodes: "3"}}`),
	Entry(nil, `{rateLimit: {nodes: 999999999}}`),
	Entry(nil, "{localVolumes: Release}"),
	Entry(nil, "{backoff: {initial: 60m}}"),
	Entry(nil, "{backoff: {initial: 90s, max: 1.5m}}"),
	Entry(nil, "{flapping: {transitions: 2}}"),
	Entry(nil, "{flapping: {transitions: 50}}"),
)
