package ec2

import (
	"maps"
	"slices"
	"time"
)

func (*Cloud) describeInstanceTypes(q query) (response, *apiError) {
	type gpu struct {
		Name         string `xml:"name"`
		Manufacturer string `xml:"manufacturer"`
		Count        int64  `xml:"count"`
		MemoryMiB    int    `xml:"memoryInfo>sizeInMiB"`
	}
	type gpuInfo struct {
		GPU gpu `xml:"gpus>item"`
	}
	type item struct {
		Name         string   `xml:"instanceType"`
		UsageClass   string   `xml:"supportedUsageClasses>item"`
		Hypervisor   string   `xml:"hypervisor"`
		Architecture string   `xml:"processorInfo>supportedArchitectures>item"`
		Manufacturer string   `xml:"processorInfo>manufacturer"`
		CPUs         int64    `xml:"vCpuInfo>defaultVCpus"`
		MemoryMiB    int64    `xml:"memoryInfo>sizeInMiB"`
		Interfaces   int      `xml:"networkInfo>maximumNetworkInterfaces"`
		Addresses    int      `xml:"networkInfo>ipv4AddressesPerInterface"`
		DefaultCard  int      `xml:"networkInfo>defaultNetworkCardIndex"`
		CardIndex    int      `xml:"networkInfo>networkCards>item>networkCardIndex"`
		CardSlots    int      `xml:"networkInfo>networkCards>item>maximumNetworkInterfaces"`
		GPUs         *gpuInfo `xml:"gpuInfo"`
	}
	var out struct {
		Items []item `xml:"instanceTypeSet>item"`
	}
	names := q.list("InstanceType")
	if len(names) == 0 {
		names = slices.Sorted(maps.Keys(instanceTypes))
	}
	for _, name := range names {
		t, ok := instanceTypes[name]
		if !ok {
			return nil, &apiError{"InvalidInstanceType", "The following supplied instance types do not exist: [" + name + "]"}
		}
		it := item{
			Name: name, UsageClass: "on-demand", Hypervisor: t.hypervisor(), Architecture: "x86_64", Manufacturer: "Intel",
			CPUs: t.CPUs, MemoryMiB: t.MemoryMiB, Interfaces: 4, CardSlots: 4, Addresses: 15,
		}
		if t.GPUs > 0 {
			it.GPUs = &gpuInfo{gpu{"T4", "NVIDIA", t.GPUs, 16384}}
		}
		out.Items = append(out.Items, it)
	}
	return out, nil
}

func (*Cloud) describeOfferings(q query) (response, *apiError) {
	type item struct {
		Type     string `xml:"instanceType"`
		Location string `xml:"location"`
	}
	var out struct {
		Items []item `xml:"instanceTypeOfferingSet>item"`
	}
	for name := range instanceTypes {
		for _, zone := range zones {
			if q.Get("LocationType") == "availability-zone-id" {
				zone = zoneID(zone)
			}
			out.Items = append(out.Items, item{name, zone})
		}
	}
	return out, nil
}

// describeSpotPrices answers although no type is sold as spot: the controller logs an error for an empty list.
func (*Cloud) describeSpotPrices(query) (response, *apiError) {
	return struct {
		Type  string    `xml:"spotPriceHistorySet>item>instanceType"`
		Zone  string    `xml:"spotPriceHistorySet>item>availabilityZone"`
		Price string    `xml:"spotPriceHistorySet>item>spotPrice"`
		Time  time.Time `xml:"spotPriceHistorySet>item>timestamp"`
	}{Small, ZoneA, "0.05", time.Now().UTC()}, nil
}

func (*Cloud) describeSubnets(q query) (response, *apiError) {
	type item struct {
		ID        string `xml:"subnetId"`
		VPC       string `xml:"vpcId"`
		Zone      string `xml:"availabilityZone"`
		ZoneID    string `xml:"availabilityZoneId"`
		Addresses int    `xml:"availableIpAddressCount"`
		Tags      []tag  `xml:"tagSet>item"`
	}
	var out struct {
		Items []item `xml:"subnetSet>item"`
	}
	matches := q.matcher()
	for _, zone := range zones {
		if id := subnetID(zone); q.selects("SubnetId", id) && matches(attributes{"subnet-id": {id}}, discoveryTags) {
			out.Items = append(out.Items, item{id, "vpc-00000000000000001", zone, zoneID(zone), 1 << 20, tagSet(discoveryTags)})
		}
	}
	return out, nil
}

type securityGroup struct {
	ID   string `xml:"groupId"`
	Name string `xml:"groupName"`
}

func (*Cloud) describeSecurityGroups(q query) (response, *apiError) {
	var out struct {
		Items []securityGroup `xml:"securityGroupInfo>item"`
	}
	attrs := attributes{"group-id": {securityGroupID}, "group-name": {ClusterName}}
	if q.selects("GroupId", securityGroupID) && q.matcher()(attrs, discoveryTags) {
		out.Items = append(out.Items, securityGroup{securityGroupID, ClusterName})
	}
	return out, nil
}

func (*Cloud) describeImages(q query) (response, *apiError) {
	type item struct {
		ID           string `xml:"imageId"`
		Name         string `xml:"name"`
		State        string `xml:"imageState"`
		Architecture string `xml:"architecture"`
		Created      string `xml:"creationDate"`
	}
	var out struct {
		Items []item `xml:"imagesSet>item"`
	}
	matches := q.matcher()
	for _, id := range images {
		if q.selects("ImageId", id) && matches(attributes{"image-id": {id}, "name": {id}, "state": {"available"}}, nil) {
			out.Items = append(out.Items, item{id, id, "available", "x86_64", "2025-01-01T00:00:00.000Z"})
		}
	}
	return out, nil
}
