//go:build linux

package nodes_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/karpenter-repair/karpenter-repair/test/nodes/machine"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
)

const clientPort, peerPort = 2379, 2380

// runMember takes the members' peer URLs. A member that has data takes 20 s to start, as one with a long log does, so
// the next machine is ready well before it is. It logs to a file, since a pipe fills up once containerd has stopped.
const runMember = `
	echo $ADDRESS >/data/address
	[ ! -d /data/etcd ] || sleep 20
	peers=%s
	own=${peers#*$NAME=}
	exec /etcd --name $NAME --data-dir /data/etcd --pre-vote --initial-cluster $peers \
		--listen-peer-urls http://$ADDRESS:%d --initial-advertise-peer-urls ${own%%%%,*} \
		--listen-client-urls http://$ADDRESS:%[3]d --advertise-client-urls http://$ADDRESS:%[3]d >>/data/log 2>&1`

// quorum is a StatefulSet of three etcd members, under a budget that lets one be unavailable.
type quorum []member

// member is reached wherever it last started, whatever the API says of its pod.
type member struct{ name, volume string }

func createQuorum() quorum {
	GinkgoHelper()
	var members quorum
	var peers []string
	for n := range 3 {
		name := fmt.Sprintf("etcd-%d", n)
		m := member{name, createVolume(name)}
		members, peers = append(members, m), append(peers, name+"="+m.servePeers())
	}
	do(cluster.CreatePDB(ctx, "etcd", 1))
	do(cluster.CreateStatefulSet(ctx, sim.Workload{Name: "etcd", Replicas: 3, OnePerNode: true, Customize: func(t *corev1.PodTemplateSpec) {
		running(fmt.Sprintf(runMember, strings.Join(peers, ","), peerPort, clientPort))(t)
		t.Spec.HostNetwork = true
		t.Spec.Volumes = []corev1.Volume{{Name: "etcd", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: machine.Etcd}}}}
		main := &t.Spec.Containers[0]
		main.VolumeMounts = []corev1.VolumeMount{{Name: "etcd", MountPath: "/etcd", ReadOnly: true}}
		main.Env = []corev1.EnvVar{fromField("NAME", "metadata.name"), fromField("ADDRESS", "status.hostIP")}
		// It passes only while the member can read through the quorum.
		health := &corev1.HTTPGetAction{Path: "/health", Port: intstr.FromInt(clientPort)}
		main.ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: health}, PeriodSeconds: 2, TimeoutSeconds: 5}
	}}))
	return members
}

// hosts waits until every member is ready on an initialized node, and returns their machines in order.
func (q quorum) hosts() []*machine.Machine {
	GinkgoHelper()
	hosts := make([]*machine.Machine, len(q))
	Eventually(func(g Gomega) {
		pods := lo.KeyBy(must(cluster.ReadyPods(ctx, "etcd")), func(p corev1.Pod) string { return p.Name })
		for n, m := range q {
			g.Expect(lo.Keys(pods)).To(ContainElement(m.name))
			hosts[n] = fleet.Machine(pods[m.name].Spec.NodeName)
			g.Expect(initialized(hosts[n])).To(BeTrue(), "the node of %s is not initialized", m.name)
		}
	}).Should(Succeed())
	return hosts
}

// leader returns the number of the member that leads.
func (q quorum) leader() (n int) {
	GinkgoHelper()
	Eventually(func() int {
		n = slices.IndexFunc(q, member.leads)
		return n
	}).ShouldNot(Equal(-1), "no member leads")
	return n
}

func (m member) dial(port int) (net.Conn, error) {
	address, _ := os.ReadFile(filepath.Join(m.volume, "address")) // There is none before its first start.
	host := strings.TrimSpace(string(address))
	if host == "" {
		return nil, fmt.Errorf("%s has not started", m.name)
	}
	return net.DialTimeout("tcp", net.JoinHostPort(host, strconv.Itoa(port)), 5*time.Second)
}

// up reports whether its process listens. The kernel answers for it, so a busy machine makes no difference.
func (m member) up() bool {
	conn, err := m.dial(clientPort)
	if err != nil {
		return false
	}
	_ = conn.Close()
	return true
}

// servePeers stands in for the member's Service until the spec ends, and returns a URL that outlives its machines.
func (m member) servePeers() string {
	GinkgoHelper()
	listener := must(net.Listen("tcp4", ":0")) // The sandbox has only loopback and the machines' links.
	DeferCleanup(listener.Close)
	go func() {
		for {
			peer, err := listener.Accept()
			if err != nil {
				return
			}
			go m.forward(peer)
		}
	}()
	return "http://" + net.JoinHostPort(machine.ServiceAddress, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
}

// forward ends when either side does. The peers retry, so no error matters.
func (m member) forward(peer net.Conn) {
	defer peer.Close()
	conn, err := m.dial(peerPort)
	if err != nil {
		return
	}
	go func() {
		defer conn.Close()
		_, _ = io.Copy(conn, peer)
	}()
	_, _ = io.Copy(peer, conn)
}

// call uses etcd's JSON gateway, in which a key is in base64 as a []byte is in Go's JSON.
func (m member) call(path string, request map[string][]byte, reply any) error {
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) { return m.dial(clientPort) }}
	client := http.Client{Transport: transport, Timeout: 2 * time.Second}
	response, err := client.Post("http://"+m.name+"/v3/"+path, "application/json", bytes.NewReader(lo.Must(json.Marshal(request))))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", m.name, response.Status)
	}
	return json.NewDecoder(response.Body).Decode(reply)
}

func (m member) leads() bool {
	var status struct {
		Header struct {
			Member string `json:"member_id"`
		}
		Leader string
	}
	err := m.call("maintenance/status", map[string][]byte{}, &status)
	return err == nil && status.Leader == status.Header.Member
}

func (m member) put(key string) error {
	return m.call("kv/put", map[string][]byte{"key": []byte(key)}, &struct{}{})
}

// lacks returns those of the keys that the member does not have.
func (m member) lacks(keys []string) ([]string, error) {
	type entry struct{ Key []byte }
	var all struct{ KVs []entry }
	err := m.call("kv/range", map[string][]byte{"key": {0}, "range_end": {0}}, &all)
	return lo.Without(keys, lo.Map(all.KVs, func(e entry, _ int) string { return string(e.Key) })...), err
}
