locals {
  cluster_name = "shop.example.com"
  project      = "shop-project"
  region       = "us-central1"
}

output "cluster_name" {
  value = "shop.example.com"
}

output "project" {
  value = "shop-project"
}

output "region" {
  value = "us-central1"
}

provider "google" {
  project = "shop-project"
  region  = "us-central1"
}

provider "aws" {
  alias  = "files"
  region = "us-test-1"
}

resource "aws_s3_object" "cluster-completed-spec" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_cluster-completed.spec_content")
  key                    = "state/shop.example.com/cluster-completed.spec"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "etcd-cluster-spec-events" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_etcd-cluster-spec-events_content")
  key                    = "state/shop.example.com/backups/etcd/events/control/etcd-cluster-spec"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "etcd-cluster-spec-main" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_etcd-cluster-spec-main_content")
  key                    = "state/shop.example.com/backups/etcd/main/control/etcd-cluster-spec"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "kops-version-txt" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_kops-version.txt_content")
  key                    = "state/shop.example.com/kops-version.txt"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "manifests-channels-kops-channels" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_manifests-channels-kops-channels_content")
  key                    = "state/shop.example.com/manifests/channels/kops-channels.yaml"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "manifests-etcdmanager-events-control-plane" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_manifests-etcdmanager-events-control-plane_content")
  key                    = "state/shop.example.com/manifests/etcd/events-control-plane.yaml"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "manifests-etcdmanager-main-control-plane" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_manifests-etcdmanager-main-control-plane_content")
  key                    = "state/shop.example.com/manifests/etcd/main-control-plane.yaml"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "manifests-static-kube-apiserver-healthcheck" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_manifests-static-kube-apiserver-healthcheck_content")
  key                    = "state/shop.example.com/manifests/static/kube-apiserver-healthcheck.yaml"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "nodeupconfig-control-plane" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_nodeupconfig-control-plane_content")
  key                    = "state/shop.example.com/igconfig/control-plane/control-plane/nodeupconfig.yaml"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "nodeupconfig-general" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_nodeupconfig-general_content")
  key                    = "state/shop.example.com/igconfig/node/general/nodeupconfig.yaml"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "nodeupconfig-ingress" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_nodeupconfig-ingress_content")
  key                    = "state/shop.example.com/igconfig/node/ingress/nodeupconfig.yaml"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "nodeupscript-general" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_nodeupscript-general_content")
  key                    = "state/shop.example.com/igconfig/node/general/nodeupscript.sh"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "nodeupscript-ingress" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_nodeupscript-ingress_content")
  key                    = "state/shop.example.com/igconfig/node/ingress/nodeupscript.sh"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "shop-example-com-addons-bootstrap" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_shop.example.com-addons-bootstrap_content")
  depends_on             = [aws_s3_object.shop-example-com-addons-karpenter-sh-k8s-1-19, aws_s3_object.shop-example-com-addons-kops-karpenter-record]
  key                    = "state/shop.example.com/addons/bootstrap-channel.yaml"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "shop-example-com-addons-coredns-addons-k8s-io-k8s-1-12" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_shop.example.com-addons-coredns.addons.k8s.io-k8s-1.12_content")
  key                    = "state/shop.example.com/addons/coredns.addons.k8s.io/k8s-1.12.yaml"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "shop-example-com-addons-dns-controller-addons-k8s-io-k8s-1-12" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_shop.example.com-addons-dns-controller.addons.k8s.io-k8s-1.12_content")
  key                    = "state/shop.example.com/addons/dns-controller.addons.k8s.io/k8s-1.12.yaml"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "shop-example-com-addons-gcp-cloud-controller-addons-k8s-io-k8s-1-23" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_shop.example.com-addons-gcp-cloud-controller.addons.k8s.io-k8s-1.23_content")
  key                    = "state/shop.example.com/addons/gcp-cloud-controller.addons.k8s.io/k8s-1.23.yaml"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "shop-example-com-addons-gcp-pd-csi-driver-addons-k8s-io-k8s-1-23" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_shop.example.com-addons-gcp-pd-csi-driver.addons.k8s.io-k8s-1.23_content")
  key                    = "state/shop.example.com/addons/gcp-pd-csi-driver.addons.k8s.io/k8s-1.23.yaml"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "shop-example-com-addons-karpenter-sh-k8s-1-19" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_shop.example.com-addons-karpenter.sh-k8s-1.19_content")
  depends_on             = [aws_s3_object.nodeupconfig-general, aws_s3_object.nodeupconfig-ingress, aws_s3_object.nodeupscript-general, aws_s3_object.nodeupscript-ingress]
  key                    = "state/shop.example.com/addons/karpenter.sh/k8s-1.19.yaml"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "shop-example-com-addons-kops-controller-addons-k8s-io-k8s-1-16" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_shop.example.com-addons-kops-controller.addons.k8s.io-k8s-1.16_content")
  key                    = "state/shop.example.com/addons/kops-controller.addons.k8s.io/k8s-1.16.yaml"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "shop-example-com-addons-kops-karpenter-record" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_shop.example.com-addons-kops-karpenter-record_content")
  depends_on             = [aws_s3_object.nodeupconfig-general, aws_s3_object.nodeupconfig-ingress, aws_s3_object.nodeupscript-general, aws_s3_object.nodeupscript-ingress]
  key                    = "state/shop.example.com/addons/kops-karpenter/record.json"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "shop-example-com-addons-kubelet-api-rbac-addons-k8s-io-k8s-1-9" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_shop.example.com-addons-kubelet-api.rbac.addons.k8s.io-k8s-1.9_content")
  key                    = "state/shop.example.com/addons/kubelet-api.rbac.addons.k8s.io/k8s-1.9.yaml"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "shop-example-com-addons-limit-range-addons-k8s-io" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_shop.example.com-addons-limit-range.addons.k8s.io_content")
  key                    = "state/shop.example.com/addons/limit-range.addons.k8s.io/v1.5.0.yaml"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "shop-example-com-addons-networking-cilium-io-k8s-1-16" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_shop.example.com-addons-networking.cilium.io-k8s-1.16_content")
  key                    = "state/shop.example.com/addons/networking.cilium.io/k8s-1.16-v1.15.yaml"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "shop-example-com-addons-storage-gce-addons-k8s-io-v1-7-0" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_shop.example.com-addons-storage-gce.addons.k8s.io-v1.7.0_content")
  key                    = "state/shop.example.com/addons/storage-gce.addons.k8s.io/v1.7.0.yaml"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "google_compute_address" "api-main-shop-example-com" {
  address_type = "INTERNAL"
  name         = "api-main-shop-example-com"
  purpose      = "SHARED_LOADBALANCER_VIP"
  subnetwork   = google_compute_subnetwork.main-shop-example-com.name
}

resource "google_compute_address" "api-shop-example-com" {
  name = "api-shop-example-com"
}

resource "google_compute_disk" "a-etcd-events-shop-example-com" {
  labels = {
    "k8s-io-cluster-name" = "shop-example-com"
    "k8s-io-etcd-events"  = "a-2fa"
    "k8s-io-role-master"  = "master"
  }
  name = "a-etcd-events-shop-example-com"
  size = 20
  type = "pd-ssd"
  zone = "us-central1-a"
}

resource "google_compute_disk" "a-etcd-main-shop-example-com" {
  labels = {
    "k8s-io-cluster-name" = "shop-example-com"
    "k8s-io-etcd-main"    = "a-2fa"
    "k8s-io-role-master"  = "master"
  }
  name = "a-etcd-main-shop-example-com"
  size = 20
  type = "pd-ssd"
  zone = "us-central1-a"
}

resource "google_compute_firewall" "https-api-ipv6-shop-example-com" {
  allow {
    ports    = ["443"]
    protocol = "tcp"
  }
  disabled      = true
  name          = "https-api-ipv6-shop-example-com"
  network       = google_compute_network.shop-example-com.name
  source_ranges = ["::/0"]
  target_tags   = ["shop-example-com-k8s-io-role-control-plane"]
}

resource "google_compute_firewall" "https-api-shop-example-com" {
  allow {
    ports    = ["443"]
    protocol = "tcp"
  }
  disabled      = true
  name          = "https-api-shop-example-com"
  network       = google_compute_network.shop-example-com.name
  source_ranges = ["0.0.0.0/0"]
  target_tags   = ["shop-example-com-k8s-io-role-control-plane"]
}

resource "google_compute_firewall" "kops-controller-ipv6-shop-example-com" {
  allow {
    ports    = ["3988"]
    protocol = "tcp"
  }
  disabled      = true
  name          = "kops-controller-ipv6-shop-example-com"
  network       = google_compute_network.shop-example-com.name
  source_ranges = ["::/0"]
  target_tags   = ["shop-example-com-k8s-io-role-control-plane"]
}

resource "google_compute_firewall" "kops-controller-shop-example-com" {
  allow {
    ports    = ["3988"]
    protocol = "tcp"
  }
  disabled      = true
  name          = "kops-controller-shop-example-com"
  network       = google_compute_network.shop-example-com.name
  source_ranges = ["0.0.0.0/0"]
  target_tags   = ["shop-example-com-k8s-io-role-control-plane"]
}

resource "google_compute_firewall" "lb-health-checks-shop-example-com" {
  allow {
    protocol = "tcp"
  }
  disabled      = false
  name          = "lb-health-checks-shop-example-com"
  network       = google_compute_network.shop-example-com.name
  source_ranges = ["35.191.0.0/16", "130.211.0.0/22", "209.85.204.0/22", "209.85.152.0/22"]
  target_tags   = ["shop-example-com-k8s-io-role-control-plane"]
}

resource "google_compute_firewall" "master-to-master-shop-example-com" {
  allow {
    protocol = "tcp"
  }
  allow {
    protocol = "udp"
  }
  allow {
    protocol = "icmp"
  }
  allow {
    protocol = "esp"
  }
  allow {
    protocol = "ah"
  }
  allow {
    protocol = "sctp"
  }
  disabled    = false
  name        = "master-to-master-shop-example-com"
  network     = google_compute_network.shop-example-com.name
  source_tags = ["shop-example-com-k8s-io-role-control-plane", "shop-example-com-k8s-io-role-master"]
  target_tags = ["shop-example-com-k8s-io-role-control-plane", "shop-example-com-k8s-io-role-master"]
}

resource "google_compute_firewall" "master-to-node-shop-example-com" {
  allow {
    protocol = "tcp"
  }
  allow {
    protocol = "udp"
  }
  allow {
    protocol = "icmp"
  }
  allow {
    protocol = "esp"
  }
  allow {
    protocol = "ah"
  }
  allow {
    protocol = "sctp"
  }
  disabled    = false
  name        = "master-to-node-shop-example-com"
  network     = google_compute_network.shop-example-com.name
  source_tags = ["shop-example-com-k8s-io-role-control-plane", "shop-example-com-k8s-io-role-master"]
  target_tags = ["shop-example-com-k8s-io-role-node"]
}

resource "google_compute_firewall" "node-to-master-shop-example-com" {
  allow {
    ports    = ["443"]
    protocol = "tcp"
  }
  allow {
    ports    = ["10250"]
    protocol = "tcp"
  }
  allow {
    ports    = ["3988"]
    protocol = "tcp"
  }
  allow {
    ports    = ["10257"]
    protocol = "tcp"
  }
  allow {
    ports    = ["10259"]
    protocol = "tcp"
  }
  allow {
    ports    = ["10249"]
    protocol = "tcp"
  }
  allow {
    ports    = ["2382"]
    protocol = "tcp"
  }
  allow {
    ports    = ["2384"]
    protocol = "tcp"
  }
  allow {
    ports    = ["9100"]
    protocol = "tcp"
  }
  allow {
    ports    = ["8472"]
    protocol = "udp"
  }
  disabled    = false
  name        = "node-to-master-shop-example-com"
  network     = google_compute_network.shop-example-com.name
  source_tags = ["shop-example-com-k8s-io-role-node"]
  target_tags = ["shop-example-com-k8s-io-role-control-plane", "shop-example-com-k8s-io-role-master"]
}

resource "google_compute_firewall" "node-to-node-shop-example-com" {
  allow {
    protocol = "tcp"
  }
  allow {
    protocol = "udp"
  }
  allow {
    protocol = "icmp"
  }
  allow {
    protocol = "esp"
  }
  allow {
    protocol = "ah"
  }
  allow {
    protocol = "sctp"
  }
  disabled    = false
  name        = "node-to-node-shop-example-com"
  network     = google_compute_network.shop-example-com.name
  source_tags = ["shop-example-com-k8s-io-role-node"]
  target_tags = ["shop-example-com-k8s-io-role-node"]
}

resource "google_compute_firewall" "nodeport-external-to-node-ipv6-shop-example-com" {
  allow {
    ports    = ["30000-32767"]
    protocol = "tcp"
  }
  allow {
    ports    = ["30000-32767"]
    protocol = "udp"
  }
  disabled      = true
  name          = "nodeport-external-to-node-ipv6-shop-example-com"
  network       = google_compute_network.shop-example-com.name
  source_ranges = ["::/0"]
  target_tags   = ["shop-example-com-k8s-io-role-node"]
}

resource "google_compute_firewall" "nodeport-external-to-node-shop-example-com" {
  allow {
    ports    = ["30000-32767"]
    protocol = "tcp"
  }
  allow {
    ports    = ["30000-32767"]
    protocol = "udp"
  }
  disabled      = true
  name          = "nodeport-external-to-node-shop-example-com"
  network       = google_compute_network.shop-example-com.name
  source_ranges = ["0.0.0.0/0"]
  target_tags   = ["shop-example-com-k8s-io-role-node"]
}

resource "google_compute_firewall" "ssh-external-to-master-ipv6-shop-example-com" {
  allow {
    ports    = ["22"]
    protocol = "tcp"
  }
  disabled      = true
  name          = "ssh-external-to-master-ipv6-shop-example-com"
  network       = google_compute_network.shop-example-com.name
  source_ranges = ["::/0"]
  target_tags   = ["shop-example-com-k8s-io-role-control-plane", "shop-example-com-k8s-io-role-master"]
}

resource "google_compute_firewall" "ssh-external-to-master-shop-example-com" {
  allow {
    ports    = ["22"]
    protocol = "tcp"
  }
  disabled      = true
  name          = "ssh-external-to-master-shop-example-com"
  network       = google_compute_network.shop-example-com.name
  source_ranges = ["0.0.0.0/0"]
  target_tags   = ["shop-example-com-k8s-io-role-control-plane", "shop-example-com-k8s-io-role-master"]
}

resource "google_compute_firewall" "ssh-external-to-node-ipv6-shop-example-com" {
  allow {
    ports    = ["22"]
    protocol = "tcp"
  }
  disabled      = true
  name          = "ssh-external-to-node-ipv6-shop-example-com"
  network       = google_compute_network.shop-example-com.name
  source_ranges = ["::/0"]
  target_tags   = ["shop-example-com-k8s-io-role-node"]
}

resource "google_compute_firewall" "ssh-external-to-node-shop-example-com" {
  allow {
    ports    = ["22"]
    protocol = "tcp"
  }
  disabled      = true
  name          = "ssh-external-to-node-shop-example-com"
  network       = google_compute_network.shop-example-com.name
  source_ranges = ["0.0.0.0/0"]
  target_tags   = ["shop-example-com-k8s-io-role-node"]
}

resource "google_compute_forwarding_rule" "api-main-shop-example-com" {
  backend_service = google_compute_region_backend_service.api-shop-example-com.id
  ip_address      = google_compute_address.api-main-shop-example-com.address
  ip_protocol     = "TCP"
  labels = {
    "k8s-io-cluster-name" = "shop-example-com"
    "name"                = "api-main"
  }
  load_balancing_scheme = "INTERNAL"
  name                  = "api-main-shop-example-com"
  network               = google_compute_network.shop-example-com.name
  ports                 = ["443"]
  subnetwork            = google_compute_subnetwork.main-shop-example-com.name
}

resource "google_compute_forwarding_rule" "api-shop-example-com" {
  ip_address  = google_compute_address.api-shop-example-com.address
  ip_protocol = "TCP"
  labels = {
    "k8s-io-cluster-name" = "shop-example-com"
    "name"                = "api"
  }
  load_balancing_scheme = "EXTERNAL"
  name                  = "api-shop-example-com"
  port_range            = "443-443"
  target                = google_compute_target_pool.api-shop-example-com.self_link
}

resource "google_compute_forwarding_rule" "kops-controller-main-shop-example-com" {
  backend_service = google_compute_region_backend_service.api-shop-example-com.id
  ip_address      = google_compute_address.api-main-shop-example-com.address
  ip_protocol     = "TCP"
  labels = {
    "k8s-io-cluster-name" = "shop-example-com"
    "name"                = "kops-controller-main"
  }
  load_balancing_scheme = "INTERNAL"
  name                  = "kops-controller-main-shop-example-com"
  network               = google_compute_network.shop-example-com.name
  ports                 = ["3988"]
  subnetwork            = google_compute_subnetwork.main-shop-example-com.name
}

resource "google_compute_http_health_check" "api-shop-example-com" {
  name         = "api-shop-example-com"
  port         = 3990
  request_path = "/healthz"
}

resource "google_compute_instance_group_manager" "a-control-plane-shop-example-com" {
  base_instance_name = "control-plane"
  lifecycle {
    ignore_changes = [target_size]
  }
  list_managed_instances_results = "PAGINATED"
  name                           = "a-control-plane-shop-example-com"
  target_pools                   = [google_compute_target_pool.api-shop-example-com.self_link]
  target_size                    = 1
  update_policy {
    minimal_action = "REPLACE"
    type           = "OPPORTUNISTIC"
  }
  version {
    instance_template = google_compute_instance_template.control-plane-shop-example-com.self_link
  }
  zone = "us-central1-a"
}

resource "google_compute_instance_template" "control-plane-shop-example-com" {
  can_ip_forward = true
  disk {
    auto_delete            = true
    boot                   = true
    device_name            = "persistent-disks-0"
    disk_name              = ""
    disk_size_gb           = 64
    disk_type              = "pd-standard"
    interface              = ""
    mode                   = "READ_WRITE"
    provisioned_iops       = 0
    provisioned_throughput = 0
    source                 = ""
    source_image           = "https://www.googleapis.com/compute/v1/projects/ubuntu-os-cloud/global/images/ubuntu-2404-noble-amd64-v20260615"
    type                   = "PERSISTENT"
  }
  labels = {
    "k8s-io-cluster-name"       = "shop-example-com"
    "k8s-io-instance-group"     = "control-plane"
    "k8s-io-role-control-plane" = "control-plane"
    "k8s-io-role-master"        = "master"
  }
  lifecycle {
    create_before_destroy = true
  }
  machine_type = "e2-medium"
  metadata = {
    "cluster-name"                    = "shop.example.com"
    "kops-k8s-io-instance-group-name" = "control-plane"
    "user-data"                       = file("${path.module}/data/google_compute_instance_template_control-plane-shop-example-com_metadata_user-data")
  }
  name_prefix = "control-plane-shop-example-com-"
  network_interface {
    access_config {
    }
    network    = google_compute_network.shop-example-com.name
    stack_type = "IPV4_ONLY"
    subnetwork = google_compute_subnetwork.main-shop-example-com.name
  }
  scheduling {
    automatic_restart   = true
    on_host_maintenance = "MIGRATE"
    preemptible         = false
    provisioning_model  = "STANDARD"
  }
  service_account {
    email  = google_service_account.control-plane.email
    scopes = ["https://www.googleapis.com/auth/compute", "https://www.googleapis.com/auth/monitoring", "https://www.googleapis.com/auth/logging.write", "https://www.googleapis.com/auth/cloud-platform", "https://www.googleapis.com/auth/devstorage.read_write", "https://www.googleapis.com/auth/ndev.clouddns.readwrite"]
  }
  tags = ["shop-example-com-k8s-io-role-control-plane", "shop-example-com-k8s-io-role-master"]
}

resource "google_compute_network" "shop-example-com" {
  auto_create_subnetworks = false
  name                    = "shop-example-com"
}

resource "google_compute_region_backend_service" "api-shop-example-com" {
  backend {
    balancing_mode = "CONNECTION"
    group          = google_compute_instance_group_manager.a-control-plane-shop-example-com.instance_group
  }
  health_checks         = [google_compute_region_health_check.api-shop-example-com.id]
  load_balancing_scheme = "INTERNAL"
  name                  = "api-shop-example-com"
  protocol              = "TCP"
}

resource "google_compute_region_health_check" "api-shop-example-com" {
  name = "api-shop-example-com"
  tcp_health_check {
    port = 443
  }
}

resource "google_compute_subnetwork" "main-shop-example-com" {
  ip_cidr_range = "10.0.16.0/20"
  name          = "main-shop-example-com"
  network       = google_compute_network.shop-example-com.name
  region        = "us-central1"
  stack_type    = "IPV4_ONLY"
}

resource "google_compute_target_pool" "api-shop-example-com" {
  health_checks = [google_compute_http_health_check.api-shop-example-com.self_link]
  name          = "api-shop-example-com"
}

resource "google_project_iam_binding" "serviceaccount-control-plane" {
  members = [format("serviceAccount:%s", google_service_account.control-plane.email)]
  project = "shop-project"
  role    = "roles/container.serviceAgent"
}

resource "google_service_account" "control-plane" {
  account_id   = "control-plane-shop-example-com"
  description  = "kubernetes control-plane instances"
  display_name = "control-plane"
  project      = "shop-project"
}

resource "google_service_account" "node" {
  account_id   = "node-shop-example-com"
  description  = "kubernetes worker nodes"
  display_name = "node"
  project      = "shop-project"
}

resource "google_storage_bucket_iam_member" "objectadmin-state-serviceaccount-controlplane" {
  bucket = "state"
  member = format("serviceAccount:%s", google_service_account.control-plane.email)
  role   = "roles/storage.objectAdmin"
}

terraform {
  required_version = ">= 0.15.0"
  required_providers {
    aws = {
      "configuration_aliases" = [aws.files]
      "source"                = "hashicorp/aws"
      "version"               = ">= 5.0.0"
    }
    google = {
      "source"  = "hashicorp/google"
      "version" = ">= 5.11.0"
    }
  }
}
