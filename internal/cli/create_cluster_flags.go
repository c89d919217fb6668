package cli

import (
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/clouds"
	"k8s.io/kops/pkg/featureflag"
	"k8s.io/kops/pkg/zones"
	"k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/store"
)

// renamedClusterFlags maps the old names that kOps still takes to the present ones.
var renamedClusterFlags = map[string]string{
	"master-count":           "control-plane-count",
	"master-image":           "control-plane-image",
	"master-public-name":     "api-public-name",
	"master-security-groups": "control-plane-security-groups",
	"master-size":            "control-plane-size",
	"master-tenancy":         "control-plane-tenancy",
	"master-volume-size":     "control-plane-volume-size",
	"master-zones":           "control-plane-zones",
	"override":               "set",
	"vpc":                    "network-id",
}

// optionFlags declares flags whose defaults are what the options hold already.
type optionFlags struct{ cmd *cobra.Command }

// text declares a string flag, which the shell completes from the choices.
func (f optionFlags) text(value *string, name, usage string, choices ...string) {
	f.cmd.Flags().StringVar(value, name, *value, usage)
	completeFlag(f.cmd, name, oneOf(choices...))
}

func (f optionFlags) list(value *[]string, name, usage string) {
	f.cmd.Flags().StringSliceVar(value, name, *value, usage)
}

func (f optionFlags) number(value *int32, name, usage string) {
	f.cmd.Flags().Int32Var(value, name, *value, usage)
}

func (f optionFlags) toggle(value *bool, name, usage string) {
	f.cmd.Flags().BoolVar(value, name, *value, usage)
}

// optionalToggle leaves the value nil unless the flag is given.
func (f optionFlags) optionalToggle(value **bool, name, usage string) {
	f.cmd.Flags().BoolFunc(name, usage, func(text string) error {
		truth, err := strconv.ParseBool(text)
		*value = &truth
		return err
	})
}

func (o *createClusterOptions) addFlags(cmd *cobra.Command) {
	f, flags := optionFlags{cmd}, cmd.Flags()

	flags.BoolVarP(&o.yes, "yes", "y", false, "build the cluster in the cloud, rather than preview it")
	flags.Var(&o.target, "target", "how to build it: direct or terraform")
	completeFlag(cmd, "target", oneOf(string(cloudup.TargetDirect), string(cloudup.TargetTerraform), string(cloudup.TargetDryRun)))
	flags.StringVar(&o.outDir, "out", "", "the folder for Terraform's files (default out/terraform)")
	utilruntime.Must(cmd.MarkFlagDirname("out"))
	flags.StringVar(&o.sshPublicKey, "ssh-public-key", "", "a file with the public key for SSH to the machines")
	o.dryRun.addFlags(cmd)
	o.edits.addFlags(cmd)

	var cloudNames []string
	for _, cloud := range clouds.SupportedClouds() {
		cloudNames = append(cloudNames, string(cloud))
	}
	f.text(&o.CloudProvider, "cloud", "the cloud, such as aws or gce (default that of the state store)", cloudNames...)
	f.text(&o.CloudLabels, "cloud-labels", "tags for all cloud resources, as in team=web,stage=test")
	f.text(&o.Channel, "channel", "the release channel that recommends versions and images", "stable", "alpha")
	f.text(&o.KubernetesVersion, "kubernetes-version", "the version of Kubernetes (default the channel's)")
	f.list(&o.KubernetesFeatureGates, "kubernetes-feature-gates", "feature gates for all components; a leading - turns one off")
	f.text(&o.Authorization, "authorization", "how the API server authorizes: RBAC or AlwaysAllow", cloudup.AuthorizationFlagRBAC, cloudup.AuthorizationFlagAlwaysAllow)
	f.text(&o.DiscoveryStore, "discovery-store", "a public bucket for OIDC discovery; Karpenter needs one on AWS")
	f.text(&o.Project, "project", "the project, on GCE (default gcloud's)")
	f.text(&o.GCEServiceAccount, "gce-service-account", "an existing service account for the machines, on GCE")
	f.list(&o.EtcdClusters, "etcd-clusters", "the etcd clusters to run, of main, events and leases")
	f.text(&o.EtcdStorageType, "etcd-storage-type", "the type of etcd's volumes")
	f.optionalToggle(&o.EncryptEtcdStorage, "encrypt-etcd-storage", "encrypt etcd's volumes, on AWS")

	o.addMachineFlags(f)
	o.addNetworkFlags(f)
	o.addOpenStackFlags(f)
	o.addGatedFlags(f)

	flags.String("container-runtime", "", "")
	utilruntime.Must(flags.MarkDeprecated("container-runtime", "it is always containerd"))
	for old, current := range renamedClusterFlags {
		flags.AddFlag(&pflag.Flag{Name: old, Value: flags.Lookup(current).Value, Hidden: true, Deprecated: "its name is now --" + current})
	}
}

func (o *createClusterOptions) addMachineFlags(f optionFlags) {
	f.text(&o.InstanceManager, "instance-manager", "what launches the nodes: cloudgroups or karpenter", store.ManagerCloudGroups, store.ManagerKarpenter)
	f.list(&o.Zones, "zones", "the zones of the cluster")
	f.list(&o.ControlPlaneZones, "control-plane-zones", "the zones of the control plane, an odd number of them")
	f.number(&o.ControlPlaneCount, "control-plane-count", "how many control-plane machines (default one in each of its zones)")
	f.number(&o.NodeCount, "node-count", "how many nodes (default one a zone; with Karpenter, as many as pods need)")
	f.text(&o.Image, "image", "the image of all machines (default the channel's)")
	f.toggle(&o.Bastion, "bastion", "add a bastion, for SSH into a private topology")
	f.text(&o.BastionImage, "bastion-image", "the image of the bastion (default --image)")
	f.optionalToggle(&o.AssociatePublicIP, "associate-public-ip", "whether machines get a public address (default by subnet)")

	for _, role := range []struct {
		prefix, whose string
		image         *string
		sizes         *[]string
		machines      *store.MachineOptions
	}{
		{"control-plane", "the control plane's", &o.ControlPlaneImage, &o.ControlPlaneSizes, &o.ControlPlane},
		{"node", "the nodes'", &o.NodeImage, &o.NodeSizes, &o.Nodes},
	} {
		f.text(role.image, role.prefix+"-image", role.whose+" image (default --image)")
		f.list(role.sizes, role.prefix+"-size", role.whose+" machine types")
		f.number(&role.machines.VolumeSize, role.prefix+"-volume-size", role.whose+" root volume size, in GB")
		f.text(&role.machines.VolumeType, role.prefix+"-volume-type", role.whose+" root volume type")
		f.text(&role.machines.Tenancy, role.prefix+"-tenancy", role.whose+" tenancy, on AWS", "default", "dedicated", "host")
		f.list(&role.machines.SecurityGroups, role.prefix+"-security-groups", role.whose+" further security groups, which must exist")
	}
}

func (o *createClusterOptions) addNetworkFlags(f optionFlags) {
	f.text(&o.Networking, "networking", "the pod network, such as cilium, calico, amazonvpc or gcp",
		"amazonvpc", "calico", "cilium", "cilium-eni", "cilium-etcd", "cni", "external", "flannel", "gcp", "kindnet", "kube-router", "kubenet")
	f.cmd.Flags().StringVarP(&o.Topology, "topology", "t", o.Topology, "public or private subnets for the machines (default public; private with --ipv6)")
	completeFlag(f.cmd, "topology", oneOf(kops.TopologyPublic, kops.TopologyPrivate))
	f.toggle(&o.IPv6, "ipv6", "give pods IPv6 addresses")
	f.text(&o.NetworkID, "network-id", "an existing VPC or network to build in")
	f.list(&o.NetworkCIDRs, "network-cidr", "the network's address ranges, the main one first")
	f.list(&o.SubnetIDs, "subnets", "existing subnets for the machines")
	f.list(&o.UtilitySubnetIDs, "utility-subnets", "existing subnets for load balancers and gateways")
	f.toggle(&o.DisableSubnetTags, "disable-subnet-tags", "leave the tags of subnets alone")
	f.list(&o.AdminAccess, "admin-access", "the address ranges that may reach the Kubernetes API")
	f.list(&o.SSHAccess, "ssh-access", "the address ranges that may use SSH (default --admin-access)")
	f.text(&o.DNSType, "dns", "the kind of DNS records for the API: public, private or none", "public", "private", "none")
	f.text(&o.DNSZone, "dns-zone", "the zone for those records (default the closest to the cluster's name)")
	f.text(&o.APIPublicName, "api-public-name", "the host name of the Kubernetes API")
	f.text(&o.APILoadBalancerType, "api-loadbalancer-type", "the API's load balancer: public or internal", "public", "internal")
	f.text(&o.APISSLCertificate, "api-ssl-certificate", "the ARN of a certificate for the API's load balancer, on AWS")
}

func (o *createClusterOptions) addOpenStackFlags(f optionFlags) {
	f.text(&o.NetworkID, "os-network", "OpenStack: an existing network to build in")
	f.text(&o.OpenstackExternalNet, "os-ext-net", "OpenStack: the router's outer network")
	f.text(&o.OpenstackExternalSubnet, "os-ext-subnet", "OpenStack: the router's subnet for floating addresses")
	f.text(&o.OpenstackLBSubnet, "os-lb-floating-subnet", "OpenStack: the subnet for the API's floating address")
	f.text(&o.OpenstackDNSServers, "os-dns-servers", "OpenStack: the network's name servers")
	f.toggle(&o.OpenstackStorageIgnoreAZ, "os-kubelet-ignore-az", "OpenStack: let a node mount volumes of other zones")
	f.toggle(&o.OpenstackLBOctavia, "os-octavia", "OpenStack: make load balancers with Octavia")
	f.text(&o.OpenstackOctaviaProvider, "os-octavia-provider", "OpenStack: Octavia's driver")
}

// addGatedFlags declares the flags that kOps has only under KOPS_FEATURE_FLAGS.
func (o *createClusterOptions) addGatedFlags(f optionFlags) {
	role := func(prefix, component string, count *int32, sizes *[]string) {
		f.number(count, prefix+"-count", "how many machines run only "+component)
		f.list(sizes, prefix+"-size", "the types of the machines that run only "+component)
	}
	if featureflag.APIServerNodes.Enabled() {
		role("api-server", "the API server", &o.APIServerCount, &o.APIServerSizes)
	}
	if featureflag.ExperimentalRoles.Enabled() {
		role("etcd", "etcd", &o.EtcdCount, &o.EtcdSizes)
		role("scheduler", "the scheduler", &o.SchedulerCount, &o.SchedulerSizes)
		role("kcm", "the controller manager", &o.KubeControllerManagerCount, &o.KubeControllerManagerSizes)
	}
	if featureflag.EnableSeparateConfigBase.Enabled() {
		f.text(&o.ConfigBase, "config-base", "where the machines read their configuration (default the state store)")
	}
	if featureflag.DiscoveryService.Enabled() {
		f.text(&o.PublicDiscoveryServiceURL, "discovery-service", "the URL of a service for OIDC discovery, in place of --discovery-store")
	}
	if featureflag.ClusterAddons.Enabled() {
		f.list(&o.addonPaths, "add", "files with additional objects for the cluster")
	}
	if featureflag.Azure.Enabled() {
		f.text(&o.AzureSubscriptionID, "azure-subscription-id", "Azure: the subscription")
		f.text(&o.AzureTenantID, "azure-tenant-id", "Azure: the tenant")
		f.text(&o.AzureResourceGroupName, "azure-resource-group-name", "Azure: the resource group (default the cluster's name)")
		f.text(&o.AzureRouteTableName, "azure-route-table-name", "Azure: the route table")
		f.text(&o.AzureAdminUser, "azure-admin-user", "Azure: the machines' administrator")
	}
	if featureflag.Spotinst.Enabled() {
		f.text(&o.SpotinstProduct, "spotinst-product", "Spotinst: the product, such as Linux/UNIX")
		f.text(&o.SpotinstOrientation, "spotinst-orientation", "Spotinst: what to favour, such as cost or availability")
	}
}

// completeZone offers the zones of the cloud that --cloud names, or else that of the state store.
func (a *app) completeZone(cloudFlag *string) cobra.CompletionFunc {
	return func(_ *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
		cloud := kops.CloudProviderID(*cloudFlag)
		if cloud == "" {
			cloud, _ = clouds.GuessCloudForPath(a.stateStore())
		}
		return zones.WellKnownZonesForCloud(cloud, prefix), cobra.ShellCompDirectiveNoFileComp
	}
}
