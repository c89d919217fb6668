locals {
  cluster_name                                       = "shop.example.com"
  iam_openid_connect_provider_arn                    = aws_iam_openid_connect_provider.shop-example-com.arn
  iam_openid_connect_provider_issuer                 = "discovery.s3.us-east-1.amazonaws.com/shop.example.com"
  kube-system-aws-cloud-controller-manager_role_arn  = aws_iam_role.aws-cloud-controller-manager-kube-system-sa-shop-example-com.arn
  kube-system-aws-cloud-controller-manager_role_name = aws_iam_role.aws-cloud-controller-manager-kube-system-sa-shop-example-com.name
  kube-system-ebs-csi-controller-sa_role_arn         = aws_iam_role.ebs-csi-controller-sa-kube-system-sa-shop-example-com.arn
  kube-system-ebs-csi-controller-sa_role_name        = aws_iam_role.ebs-csi-controller-sa-kube-system-sa-shop-example-com.name
  kube-system-karpenter_role_arn                     = aws_iam_role.karpenter-kube-system-sa-shop-example-com.arn
  kube-system-karpenter_role_name                    = aws_iam_role.karpenter-kube-system-sa-shop-example-com.name
  master_autoscaling_group_ids                       = [aws_autoscaling_group.control-plane-masters-shop-example-com.id]
  master_security_group_ids                          = [aws_security_group.masters-shop-example-com.id]
  masters_role_arn                                   = aws_iam_role.masters-shop-example-com.arn
  masters_role_name                                  = aws_iam_role.masters-shop-example-com.name
  nodes_role_arn                                     = aws_iam_role.nodes-shop-example-com.arn
  nodes_role_name                                    = aws_iam_role.nodes-shop-example-com.name
  region                                             = "us-east-1"
  route_table_public_id                              = aws_route_table.shop-example-com.id
  subnet_a_id                                        = aws_subnet.a-shop-example-com.id
  subnet_b_id                                        = aws_subnet.b-shop-example-com.id
  vpc_cidr_block                                     = aws_vpc.shop-example-com.cidr_block
  vpc_id                                             = aws_vpc.shop-example-com.id
  vpc_ipv6_cidr_block                                = aws_vpc.shop-example-com.ipv6_cidr_block
  vpc_ipv6_cidr_length                               = local.vpc_ipv6_cidr_block == "" ? null : tonumber(regex(".*/(\\d+)", local.vpc_ipv6_cidr_block)[0])
}

output "cluster_name" {
  value = "shop.example.com"
}

output "iam_openid_connect_provider_arn" {
  value = aws_iam_openid_connect_provider.shop-example-com.arn
}

output "iam_openid_connect_provider_issuer" {
  value = "discovery.s3.us-east-1.amazonaws.com/shop.example.com"
}

output "kube-system-aws-cloud-controller-manager_role_arn" {
  value = aws_iam_role.aws-cloud-controller-manager-kube-system-sa-shop-example-com.arn
}

output "kube-system-aws-cloud-controller-manager_role_name" {
  value = aws_iam_role.aws-cloud-controller-manager-kube-system-sa-shop-example-com.name
}

output "kube-system-ebs-csi-controller-sa_role_arn" {
  value = aws_iam_role.ebs-csi-controller-sa-kube-system-sa-shop-example-com.arn
}

output "kube-system-ebs-csi-controller-sa_role_name" {
  value = aws_iam_role.ebs-csi-controller-sa-kube-system-sa-shop-example-com.name
}

output "kube-system-karpenter_role_arn" {
  value = aws_iam_role.karpenter-kube-system-sa-shop-example-com.arn
}

output "kube-system-karpenter_role_name" {
  value = aws_iam_role.karpenter-kube-system-sa-shop-example-com.name
}

output "master_autoscaling_group_ids" {
  value = [aws_autoscaling_group.control-plane-masters-shop-example-com.id]
}

output "master_security_group_ids" {
  value = [aws_security_group.masters-shop-example-com.id]
}

output "masters_role_arn" {
  value = aws_iam_role.masters-shop-example-com.arn
}

output "masters_role_name" {
  value = aws_iam_role.masters-shop-example-com.name
}

output "nodes_role_arn" {
  value = aws_iam_role.nodes-shop-example-com.arn
}

output "nodes_role_name" {
  value = aws_iam_role.nodes-shop-example-com.name
}

output "region" {
  value = "us-east-1"
}

output "route_table_public_id" {
  value = aws_route_table.shop-example-com.id
}

output "subnet_a_id" {
  value = aws_subnet.a-shop-example-com.id
}

output "subnet_b_id" {
  value = aws_subnet.b-shop-example-com.id
}

output "vpc_cidr_block" {
  value = aws_vpc.shop-example-com.cidr_block
}

output "vpc_id" {
  value = aws_vpc.shop-example-com.id
}

output "vpc_ipv6_cidr_block" {
  value = aws_vpc.shop-example-com.ipv6_cidr_block
}

output "vpc_ipv6_cidr_length" {
  value = local.vpc_ipv6_cidr_block == "" ? null : tonumber(regex(".*/(\\d+)", local.vpc_ipv6_cidr_block)[0])
}

provider "aws" {
  region = "us-east-1"
}

provider "aws" {
  alias  = "files"
  region = "us-test-1"
}

resource "aws_autoscaling_group" "control-plane-masters-shop-example-com" {
  enabled_metrics = ["GroupDesiredCapacity", "GroupInServiceInstances", "GroupMaxSize", "GroupMinSize", "GroupPendingInstances", "GroupStandbyInstances", "GroupTerminatingInstances", "GroupTotalInstances"]
  launch_template {
    id      = aws_launch_template.control-plane-masters-shop-example-com.id
    version = aws_launch_template.control-plane-masters-shop-example-com.latest_version
  }
  max_instance_lifetime = 0
  max_size              = 1
  metrics_granularity   = "1Minute"
  min_size              = 1
  name                  = "control-plane.masters.shop.example.com"
  protect_from_scale_in = false
  tag {
    key                 = "KubernetesCluster"
    propagate_at_launch = true
    value               = "shop.example.com"
  }
  tag {
    key                 = "Name"
    propagate_at_launch = true
    value               = "control-plane.masters.shop.example.com"
  }
  tag {
    key                 = "k8s.io/cluster-autoscaler/node-template/label/kops.k8s.io/kops-controller-pki"
    propagate_at_launch = true
    value               = ""
  }
  tag {
    key                 = "k8s.io/cluster-autoscaler/node-template/label/node-role.kubernetes.io/control-plane"
    propagate_at_launch = true
    value               = ""
  }
  tag {
    key                 = "k8s.io/cluster-autoscaler/node-template/label/node.kubernetes.io/exclude-from-external-load-balancers"
    propagate_at_launch = true
    value               = ""
  }
  tag {
    key                 = "k8s.io/role/control-plane"
    propagate_at_launch = true
    value               = "1"
  }
  tag {
    key                 = "k8s.io/role/master"
    propagate_at_launch = true
    value               = "1"
  }
  tag {
    key                 = "kops.k8s.io/instancegroup"
    propagate_at_launch = true
    value               = "control-plane"
  }
  tag {
    key                 = "kubernetes.io/cluster/shop.example.com"
    propagate_at_launch = true
    value               = "owned"
  }
  target_group_arns   = [aws_lb_target_group.kops-controller-shop-exam-qi7lkf.id, aws_lb_target_group.tcp-shop-example-com-6drohs.id]
  vpc_zone_identifier = [aws_subnet.a-shop-example-com.id]
}

resource "aws_cloudwatch_event_rule" "shop-example-com-InstanceScheduledChange" {
  event_pattern = file("${path.module}/data/aws_cloudwatch_event_rule_shop.example.com-InstanceScheduledChange_event_pattern")
  name          = "shop.example.com-InstanceScheduledChange"
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "shop.example.com-InstanceScheduledChange"
    "kubernetes.io/cluster/shop.example.com" = "owned"
  }
}

resource "aws_cloudwatch_event_rule" "shop-example-com-InstanceStateChange" {
  event_pattern = file("${path.module}/data/aws_cloudwatch_event_rule_shop.example.com-InstanceStateChange_event_pattern")
  name          = "shop.example.com-InstanceStateChange"
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "shop.example.com-InstanceStateChange"
    "kubernetes.io/cluster/shop.example.com" = "owned"
  }
}

resource "aws_cloudwatch_event_rule" "shop-example-com-RebalanceRecommendation" {
  event_pattern = file("${path.module}/data/aws_cloudwatch_event_rule_shop.example.com-RebalanceRecommendation_event_pattern")
  name          = "shop.example.com-RebalanceRecommendation"
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "shop.example.com-RebalanceRecommendation"
    "kubernetes.io/cluster/shop.example.com" = "owned"
  }
}

resource "aws_cloudwatch_event_rule" "shop-example-com-SpotInterruption" {
  event_pattern = file("${path.module}/data/aws_cloudwatch_event_rule_shop.example.com-SpotInterruption_event_pattern")
  name          = "shop.example.com-SpotInterruption"
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "shop.example.com-SpotInterruption"
    "kubernetes.io/cluster/shop.example.com" = "owned"
  }
}

resource "aws_cloudwatch_event_target" "shop-example-com-InstanceScheduledChange-Target" {
  arn  = aws_sqs_queue.shop-example-com-nth.arn
  rule = aws_cloudwatch_event_rule.shop-example-com-InstanceScheduledChange.id
}

resource "aws_cloudwatch_event_target" "shop-example-com-InstanceStateChange-Target" {
  arn  = aws_sqs_queue.shop-example-com-nth.arn
  rule = aws_cloudwatch_event_rule.shop-example-com-InstanceStateChange.id
}

resource "aws_cloudwatch_event_target" "shop-example-com-RebalanceRecommendation-Target" {
  arn  = aws_sqs_queue.shop-example-com-nth.arn
  rule = aws_cloudwatch_event_rule.shop-example-com-RebalanceRecommendation.id
}

resource "aws_cloudwatch_event_target" "shop-example-com-SpotInterruption-Target" {
  arn  = aws_sqs_queue.shop-example-com-nth.arn
  rule = aws_cloudwatch_event_rule.shop-example-com-SpotInterruption.id
}

resource "aws_ebs_volume" "a-etcd-events-shop-example-com" {
  availability_zone = "us-east-1a"
  encrypted         = false
  iops              = 3000
  size              = 20
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "a.etcd-events.shop.example.com"
    "k8s.io/etcd/events"                     = "a/a"
    "k8s.io/role/control-plane"              = "1"
    "k8s.io/role/master"                     = "1"
    "kubernetes.io/cluster/shop.example.com" = "owned"
  }
  throughput = 125
  type       = "gp3"
}

resource "aws_ebs_volume" "a-etcd-main-shop-example-com" {
  availability_zone = "us-east-1a"
  encrypted         = false
  iops              = 3000
  size              = 20
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "a.etcd-main.shop.example.com"
    "k8s.io/etcd/main"                       = "a/a"
    "k8s.io/role/control-plane"              = "1"
    "k8s.io/role/master"                     = "1"
    "kubernetes.io/cluster/shop.example.com" = "owned"
  }
  throughput = 125
  type       = "gp3"
}

resource "aws_iam_instance_profile" "masters-shop-example-com" {
  name = "masters.shop.example.com"
  role = aws_iam_role.masters-shop-example-com.name
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "masters.shop.example.com"
    "kubernetes.io/cluster/shop.example.com" = "owned"
  }
}

resource "aws_iam_instance_profile" "nodes-shop-example-com" {
  name = "nodes.shop.example.com"
  role = aws_iam_role.nodes-shop-example-com.name
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "nodes.shop.example.com"
    "kubernetes.io/cluster/shop.example.com" = "owned"
  }
}

resource "aws_iam_openid_connect_provider" "shop-example-com" {
  client_id_list = ["amazonaws.com"]
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "shop.example.com"
    "kubernetes.io/cluster/shop.example.com" = "owned"
  }
  thumbprint_list = ["9e99a48a9960b14926bb7f3b02e22da2b0ab7280", "a9d53002e97e00e043244f3d170d6f4c414104fd"]
  url             = "https://discovery.s3.us-east-1.amazonaws.com/shop.example.com"
}

resource "aws_iam_role" "aws-cloud-controller-manager-kube-system-sa-shop-example-com" {
  assume_role_policy = file("${path.module}/data/aws_iam_role_aws-cloud-controller-manager.kube-system.sa.shop.example.com_policy")
  name               = "aws-cloud-controller-manager.kube-system.sa.shop.example.com"
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "aws-cloud-controller-manager.kube-system.sa.shop.example.com"
    "kubernetes.io/cluster/shop.example.com" = "owned"
    "service-account.kops.k8s.io/name"       = "aws-cloud-controller-manager"
    "service-account.kops.k8s.io/namespace"  = "kube-system"
  }
}

resource "aws_iam_role" "ebs-csi-controller-sa-kube-system-sa-shop-example-com" {
  assume_role_policy = file("${path.module}/data/aws_iam_role_ebs-csi-controller-sa.kube-system.sa.shop.example.com_policy")
  name               = "ebs-csi-controller-sa.kube-system.sa.shop.example.com"
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "ebs-csi-controller-sa.kube-system.sa.shop.example.com"
    "kubernetes.io/cluster/shop.example.com" = "owned"
    "service-account.kops.k8s.io/name"       = "ebs-csi-controller-sa"
    "service-account.kops.k8s.io/namespace"  = "kube-system"
  }
}

resource "aws_iam_role" "karpenter-kube-system-sa-shop-example-com" {
  assume_role_policy = file("${path.module}/data/aws_iam_role_karpenter.kube-system.sa.shop.example.com_policy")
  name               = "karpenter.kube-system.sa.shop.example.com"
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "karpenter.kube-system.sa.shop.example.com"
    "kubernetes.io/cluster/shop.example.com" = "owned"
    "service-account.kops.k8s.io/name"       = "karpenter"
    "service-account.kops.k8s.io/namespace"  = "kube-system"
  }
}

resource "aws_iam_role" "masters-shop-example-com" {
  assume_role_policy = file("${path.module}/data/aws_iam_role_masters.shop.example.com_policy")
  name               = "masters.shop.example.com"
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "masters.shop.example.com"
    "kubernetes.io/cluster/shop.example.com" = "owned"
  }
}

resource "aws_iam_role" "nodes-shop-example-com" {
  assume_role_policy = file("${path.module}/data/aws_iam_role_nodes.shop.example.com_policy")
  name               = "nodes.shop.example.com"
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "nodes.shop.example.com"
    "kubernetes.io/cluster/shop.example.com" = "owned"
  }
}

resource "aws_iam_role_policy" "aws-cloud-controller-manager-kube-system-sa-shop-example-com" {
  name   = "aws-cloud-controller-manager.kube-system.sa.shop.example.com"
  policy = file("${path.module}/data/aws_iam_role_policy_aws-cloud-controller-manager.kube-system.sa.shop.example.com_policy")
  role   = aws_iam_role.aws-cloud-controller-manager-kube-system-sa-shop-example-com.name
}

resource "aws_iam_role_policy" "ebs-csi-controller-sa-kube-system-sa-shop-example-com" {
  name   = "ebs-csi-controller-sa.kube-system.sa.shop.example.com"
  policy = file("${path.module}/data/aws_iam_role_policy_ebs-csi-controller-sa.kube-system.sa.shop.example.com_policy")
  role   = aws_iam_role.ebs-csi-controller-sa-kube-system-sa-shop-example-com.name
}

resource "aws_iam_role_policy" "karpenter-kube-system-sa-shop-example-com" {
  name   = "karpenter.kube-system.sa.shop.example.com"
  policy = file("${path.module}/data/aws_iam_role_policy_karpenter.kube-system.sa.shop.example.com_policy")
  role   = aws_iam_role.karpenter-kube-system-sa-shop-example-com.name
}

resource "aws_iam_role_policy" "masters-shop-example-com" {
  name   = "masters.shop.example.com"
  policy = file("${path.module}/data/aws_iam_role_policy_masters.shop.example.com_policy")
  role   = aws_iam_role.masters-shop-example-com.name
}

resource "aws_internet_gateway" "shop-example-com" {
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "shop.example.com"
    "kubernetes.io/cluster/shop.example.com" = "owned"
  }
  vpc_id = aws_vpc.shop-example-com.id
}

resource "aws_launch_template" "control-plane-masters-shop-example-com" {
  block_device_mappings {
    device_name = "/dev/xvda"
    ebs {
      delete_on_termination = true
      encrypted             = true
      iops                  = 3000
      throughput            = 125
      volume_size           = 64
      volume_type           = "gp3"
    }
  }
  iam_instance_profile {
    name = aws_iam_instance_profile.masters-shop-example-com.id
  }
  image_id      = "ami-0aaaaaaaaaaaaaaa1"
  instance_type = "m5.large"
  lifecycle {
    create_before_destroy = true
  }
  metadata_options {
    http_endpoint               = "enabled"
    http_protocol_ipv6          = "disabled"
    http_put_response_hop_limit = 1
    http_tokens                 = "required"
  }
  monitoring {
    enabled = false
  }
  name = "control-plane.masters.shop.example.com"
  network_interfaces {
    associate_public_ip_address = true
    delete_on_termination       = true
    ipv6_address_count          = 0
    security_groups             = [aws_security_group.masters-shop-example-com.id]
  }
  tag_specifications {
    resource_type = "instance"
    tags = {
      "KubernetesCluster"                                                                                     = "shop.example.com"
      "Name"                                                                                                  = "control-plane.masters.shop.example.com"
      "k8s.io/cluster-autoscaler/node-template/label/kops.k8s.io/kops-controller-pki"                         = ""
      "k8s.io/cluster-autoscaler/node-template/label/node-role.kubernetes.io/control-plane"                   = ""
      "k8s.io/cluster-autoscaler/node-template/label/node.kubernetes.io/exclude-from-external-load-balancers" = ""
      "k8s.io/role/control-plane"                                                                             = "1"
      "k8s.io/role/master"                                                                                    = "1"
      "kops.k8s.io/instancegroup"                                                                             = "control-plane"
      "kubernetes.io/cluster/shop.example.com"                                                                = "owned"
    }
  }
  tag_specifications {
    resource_type = "volume"
    tags = {
      "KubernetesCluster"                                                                                     = "shop.example.com"
      "Name"                                                                                                  = "control-plane.masters.shop.example.com"
      "k8s.io/cluster-autoscaler/node-template/label/kops.k8s.io/kops-controller-pki"                         = ""
      "k8s.io/cluster-autoscaler/node-template/label/node-role.kubernetes.io/control-plane"                   = ""
      "k8s.io/cluster-autoscaler/node-template/label/node.kubernetes.io/exclude-from-external-load-balancers" = ""
      "k8s.io/role/control-plane"                                                                             = "1"
      "k8s.io/role/master"                                                                                    = "1"
      "kops.k8s.io/instancegroup"                                                                             = "control-plane"
      "kubernetes.io/cluster/shop.example.com"                                                                = "owned"
    }
  }
  tag_specifications {
    resource_type = "network-interface"
    tags = {
      "KubernetesCluster"                                                                                     = "shop.example.com"
      "Name"                                                                                                  = "control-plane.masters.shop.example.com"
      "k8s.io/cluster-autoscaler/node-template/label/kops.k8s.io/kops-controller-pki"                         = ""
      "k8s.io/cluster-autoscaler/node-template/label/node-role.kubernetes.io/control-plane"                   = ""
      "k8s.io/cluster-autoscaler/node-template/label/node.kubernetes.io/exclude-from-external-load-balancers" = ""
      "k8s.io/role/control-plane"                                                                             = "1"
      "k8s.io/role/master"                                                                                    = "1"
      "kops.k8s.io/instancegroup"                                                                             = "control-plane"
      "kubernetes.io/cluster/shop.example.com"                                                                = "owned"
    }
  }
  tags = {
    "KubernetesCluster"                                                                                     = "shop.example.com"
    "Name"                                                                                                  = "control-plane.masters.shop.example.com"
    "k8s.io/cluster-autoscaler/node-template/label/kops.k8s.io/kops-controller-pki"                         = ""
    "k8s.io/cluster-autoscaler/node-template/label/node-role.kubernetes.io/control-plane"                   = ""
    "k8s.io/cluster-autoscaler/node-template/label/node.kubernetes.io/exclude-from-external-load-balancers" = ""
    "k8s.io/role/control-plane"                                                                             = "1"
    "k8s.io/role/master"                                                                                    = "1"
    "kops.k8s.io/instancegroup"                                                                             = "control-plane"
    "kubernetes.io/cluster/shop.example.com"                                                                = "owned"
  }
  user_data = filebase64("${path.module}/data/aws_launch_template_control-plane.masters.shop.example.com_user_data")
}

resource "aws_lb" "api-shop-example-com" {
  enable_cross_zone_load_balancing = true
  internal                         = false
  load_balancer_type               = "network"
  name                             = "api-shop-example-com-6n6a0c"
  security_groups                  = [aws_security_group.api-elb-shop-example-com.id]
  subnet_mapping {
    subnet_id = aws_subnet.a-shop-example-com.id
  }
  subnet_mapping {
    subnet_id = aws_subnet.b-shop-example-com.id
  }
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "api.shop.example.com"
    "kubernetes.io/cluster/shop.example.com" = "owned"
  }
}

resource "aws_lb_listener" "api-shop-example-com-3988" {
  default_action {
    target_group_arn = aws_lb_target_group.kops-controller-shop-exam-qi7lkf.id
    type             = "forward"
  }
  load_balancer_arn = aws_lb.api-shop-example-com.id
  port              = 3988
  protocol          = "TCP"
}

resource "aws_lb_listener" "api-shop-example-com-443" {
  default_action {
    target_group_arn = aws_lb_target_group.tcp-shop-example-com-6drohs.id
    type             = "forward"
  }
  load_balancer_arn = aws_lb.api-shop-example-com.id
  port              = 443
  protocol          = "TCP"
}

resource "aws_lb_target_group" "kops-controller-shop-exam-qi7lkf" {
  connection_termination = "true"
  deregistration_delay   = "30"
  health_check {
    healthy_threshold   = 2
    interval            = 10
    path                = "/healthz"
    protocol            = "HTTPS"
    unhealthy_threshold = 2
  }
  name     = "kops-controller-shop-exam-qi7lkf"
  port     = 3988
  protocol = "TCP"
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "kops-controller-shop-exam-qi7lkf"
    "kubernetes.io/cluster/shop.example.com" = "owned"
  }
  vpc_id = aws_vpc.shop-example-com.id
}

resource "aws_lb_target_group" "tcp-shop-example-com-6drohs" {
  connection_termination = "true"
  deregistration_delay   = "30"
  health_check {
    healthy_threshold   = 2
    interval            = 10
    protocol            = "TCP"
    unhealthy_threshold = 2
  }
  name     = "tcp-shop-example-com-6drohs"
  port     = 443
  protocol = "TCP"
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "tcp-shop-example-com-6drohs"
    "kubernetes.io/cluster/shop.example.com" = "owned"
  }
  vpc_id = aws_vpc.shop-example-com.id
}

resource "aws_route" "route-0-0-0-0--0" {
  destination_cidr_block = "0.0.0.0/0"
  gateway_id             = aws_internet_gateway.shop-example-com.id
  route_table_id         = aws_route_table.shop-example-com.id
}

resource "aws_route" "route-__--0" {
  destination_ipv6_cidr_block = "::/0"
  gateway_id                  = aws_internet_gateway.shop-example-com.id
  route_table_id              = aws_route_table.shop-example-com.id
}

resource "aws_route_table" "shop-example-com" {
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "shop.example.com"
    "kubernetes.io/cluster/shop.example.com" = "owned"
    "kubernetes.io/kops/role"                = "public"
  }
  vpc_id = aws_vpc.shop-example-com.id
}

resource "aws_route_table_association" "a-shop-example-com" {
  route_table_id = aws_route_table.shop-example-com.id
  subnet_id      = aws_subnet.a-shop-example-com.id
}

resource "aws_route_table_association" "b-shop-example-com" {
  route_table_id = aws_route_table.shop-example-com.id
  subnet_id      = aws_subnet.b-shop-example-com.id
}

resource "aws_s3_object" "cluster-completed-spec" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_cluster-completed.spec_content")
  key                    = "state/shop.example.com/cluster-completed.spec"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "discovery-json" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_discovery.json_content")
  key                    = "elsewhere/s3/discovery/shop.example.com/.well-known/openid-configuration"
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

resource "aws_s3_object" "keys-json" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_keys.json_content")
  key                    = "elsewhere/s3/discovery/shop.example.com/openid/v1/jwks"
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

resource "aws_s3_object" "nodeupscript-general" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_nodeupscript-general_content")
  key                    = "state/shop.example.com/igconfig/node/general/nodeupscript.sh"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "shop-example-com-addons-aws-cloud-controller-addons-k8s-io-k8s-1-18" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_shop.example.com-addons-aws-cloud-controller.addons.k8s.io-k8s-1.18_content")
  key                    = "state/shop.example.com/addons/aws-cloud-controller.addons.k8s.io/k8s-1.18.yaml"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "shop-example-com-addons-aws-ebs-csi-driver-addons-k8s-io-k8s-1-17" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_shop.example.com-addons-aws-ebs-csi-driver.addons.k8s.io-k8s-1.17_content")
  key                    = "state/shop.example.com/addons/aws-ebs-csi-driver.addons.k8s.io/k8s-1.17.yaml"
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

resource "aws_s3_object" "shop-example-com-addons-karpenter-sh-k8s-1-19" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_shop.example.com-addons-karpenter.sh-k8s-1.19_content")
  depends_on             = [aws_s3_object.nodeupconfig-general, aws_s3_object.nodeupscript-general]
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
  depends_on             = [aws_s3_object.nodeupconfig-general, aws_s3_object.nodeupscript-general]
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

resource "aws_s3_object" "shop-example-com-addons-storage-aws-addons-k8s-io-v1-15-0" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_shop.example.com-addons-storage-aws.addons.k8s.io-v1.15.0_content")
  key                    = "state/shop.example.com/addons/storage-aws.addons.k8s.io/v1.15.0.yaml"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_security_group" "api-elb-shop-example-com" {
  description = "Security group for api ELB"
  name        = "api-elb.shop.example.com"
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "api-elb.shop.example.com"
    "kubernetes.io/cluster/shop.example.com" = "owned"
  }
  vpc_id = aws_vpc.shop-example-com.id
}

resource "aws_security_group" "masters-shop-example-com" {
  description = "Security group for masters"
  name        = "masters.shop.example.com"
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "masters.shop.example.com"
    "kubernetes.io/cluster/shop.example.com" = "owned"
  }
  vpc_id = aws_vpc.shop-example-com.id
}

resource "aws_security_group" "nodes-shop-example-com" {
  description = "Security group for nodes"
  name        = "nodes.shop.example.com"
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "nodes.shop.example.com"
    "kubernetes.io/cluster/shop.example.com" = "owned"
  }
  vpc_id = aws_vpc.shop-example-com.id
}

resource "aws_security_group_rule" "from-api-elb-shop-example-com-egress-all-0to0-0-0-0-0--0" {
  cidr_blocks       = ["0.0.0.0/0"]
  from_port         = 0
  protocol          = "-1"
  security_group_id = aws_security_group.api-elb-shop-example-com.id
  to_port           = 0
  type              = "egress"
}

resource "aws_security_group_rule" "from-api-elb-shop-example-com-egress-all-0to0-__--0" {
  from_port         = 0
  ipv6_cidr_blocks  = ["::/0"]
  protocol          = "-1"
  security_group_id = aws_security_group.api-elb-shop-example-com.id
  to_port           = 0
  type              = "egress"
}

resource "aws_security_group_rule" "from-masters-shop-example-com-egress-all-0to0-0-0-0-0--0" {
  cidr_blocks       = ["0.0.0.0/0"]
  from_port         = 0
  protocol          = "-1"
  security_group_id = aws_security_group.masters-shop-example-com.id
  to_port           = 0
  type              = "egress"
}

resource "aws_security_group_rule" "from-masters-shop-example-com-egress-all-0to0-__--0" {
  from_port         = 0
  ipv6_cidr_blocks  = ["::/0"]
  protocol          = "-1"
  security_group_id = aws_security_group.masters-shop-example-com.id
  to_port           = 0
  type              = "egress"
}

resource "aws_security_group_rule" "from-masters-shop-example-com-ingress-all-0to0-masters-shop-example-com" {
  from_port                = 0
  protocol                 = "-1"
  security_group_id        = aws_security_group.masters-shop-example-com.id
  source_security_group_id = aws_security_group.masters-shop-example-com.id
  to_port                  = 0
  type                     = "ingress"
}

resource "aws_security_group_rule" "from-masters-shop-example-com-ingress-all-0to0-nodes-shop-example-com" {
  from_port                = 0
  protocol                 = "-1"
  security_group_id        = aws_security_group.nodes-shop-example-com.id
  source_security_group_id = aws_security_group.masters-shop-example-com.id
  to_port                  = 0
  type                     = "ingress"
}

resource "aws_security_group_rule" "from-nodes-shop-example-com-egress-all-0to0-0-0-0-0--0" {
  cidr_blocks       = ["0.0.0.0/0"]
  from_port         = 0
  protocol          = "-1"
  security_group_id = aws_security_group.nodes-shop-example-com.id
  to_port           = 0
  type              = "egress"
}

resource "aws_security_group_rule" "from-nodes-shop-example-com-egress-all-0to0-__--0" {
  from_port         = 0
  ipv6_cidr_blocks  = ["::/0"]
  protocol          = "-1"
  security_group_id = aws_security_group.nodes-shop-example-com.id
  to_port           = 0
  type              = "egress"
}

resource "aws_security_group_rule" "from-nodes-shop-example-com-ingress-all-0to0-nodes-shop-example-com" {
  from_port                = 0
  protocol                 = "-1"
  security_group_id        = aws_security_group.nodes-shop-example-com.id
  source_security_group_id = aws_security_group.nodes-shop-example-com.id
  to_port                  = 0
  type                     = "ingress"
}

resource "aws_security_group_rule" "from-nodes-shop-example-com-ingress-tcp-1to2379-masters-shop-example-com" {
  from_port                = 1
  protocol                 = "tcp"
  security_group_id        = aws_security_group.masters-shop-example-com.id
  source_security_group_id = aws_security_group.nodes-shop-example-com.id
  to_port                  = 2379
  type                     = "ingress"
}

resource "aws_security_group_rule" "from-nodes-shop-example-com-ingress-tcp-2382to4000-masters-shop-example-com" {
  from_port                = 2382
  protocol                 = "tcp"
  security_group_id        = aws_security_group.masters-shop-example-com.id
  source_security_group_id = aws_security_group.nodes-shop-example-com.id
  to_port                  = 4000
  type                     = "ingress"
}

resource "aws_security_group_rule" "from-nodes-shop-example-com-ingress-tcp-4003to65535-masters-shop-example-com" {
  from_port                = 4003
  protocol                 = "tcp"
  security_group_id        = aws_security_group.masters-shop-example-com.id
  source_security_group_id = aws_security_group.nodes-shop-example-com.id
  to_port                  = 65535
  type                     = "ingress"
}

resource "aws_security_group_rule" "from-nodes-shop-example-com-ingress-udp-1to65535-masters-shop-example-com" {
  from_port                = 1
  protocol                 = "udp"
  security_group_id        = aws_security_group.masters-shop-example-com.id
  source_security_group_id = aws_security_group.nodes-shop-example-com.id
  to_port                  = 65535
  type                     = "ingress"
}

resource "aws_security_group_rule" "https-elb-to-master" {
  from_port                = 443
  protocol                 = "tcp"
  security_group_id        = aws_security_group.masters-shop-example-com.id
  source_security_group_id = aws_security_group.api-elb-shop-example-com.id
  to_port                  = 443
  type                     = "ingress"
}

resource "aws_security_group_rule" "icmp-pmtu-cp-to-elb" {
  from_port                = 3
  protocol                 = "icmp"
  security_group_id        = aws_security_group.api-elb-shop-example-com.id
  source_security_group_id = aws_security_group.masters-shop-example-com.id
  to_port                  = 4
  type                     = "ingress"
}

resource "aws_security_group_rule" "icmp-pmtu-elb-to-cp" {
  from_port                = 3
  protocol                 = "icmp"
  security_group_id        = aws_security_group.masters-shop-example-com.id
  source_security_group_id = aws_security_group.api-elb-shop-example-com.id
  to_port                  = 4
  type                     = "ingress"
}

resource "aws_security_group_rule" "kops-controller-elb-to-cp" {
  from_port                = 3988
  protocol                 = "tcp"
  security_group_id        = aws_security_group.masters-shop-example-com.id
  source_security_group_id = aws_security_group.api-elb-shop-example-com.id
  to_port                  = 3988
  type                     = "ingress"
}

resource "aws_security_group_rule" "node-to-elb" {
  from_port                = 0
  protocol                 = "-1"
  security_group_id        = aws_security_group.api-elb-shop-example-com.id
  source_security_group_id = aws_security_group.nodes-shop-example-com.id
  to_port                  = 0
  type                     = "ingress"
}

resource "aws_sqs_queue" "shop-example-com-nth" {
  message_retention_seconds = 300
  name                      = "shop-example-com-nth"
  policy                    = file("${path.module}/data/aws_sqs_queue_shop-example-com-nth_policy")
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "shop-example-com-nth"
    "kubernetes.io/cluster/shop.example.com" = "owned"
  }
}

resource "aws_subnet" "a-shop-example-com" {
  availability_zone                           = "us-east-1a"
  cidr_block                                  = "10.20.0.0/19"
  enable_resource_name_dns_a_record_on_launch = true
  private_dns_hostname_type_on_launch         = "resource-name"
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "a.shop.example.com"
    "SubnetType"                             = "Public"
    "kubernetes.io/cluster/shop.example.com" = "owned"
    "kubernetes.io/role/elb"                 = "1"
    "kubernetes.io/role/internal-elb"        = "1"
  }
  vpc_id = aws_vpc.shop-example-com.id
}

resource "aws_subnet" "b-shop-example-com" {
  availability_zone                           = "us-east-1b"
  cidr_block                                  = "10.20.32.0/19"
  enable_resource_name_dns_a_record_on_launch = true
  private_dns_hostname_type_on_launch         = "resource-name"
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "b.shop.example.com"
    "SubnetType"                             = "Public"
    "kubernetes.io/cluster/shop.example.com" = "owned"
    "kubernetes.io/role/elb"                 = "1"
    "kubernetes.io/role/internal-elb"        = "1"
  }
  vpc_id = aws_vpc.shop-example-com.id
}

resource "aws_vpc" "shop-example-com" {
  assign_generated_ipv6_cidr_block = true
  cidr_block                       = "10.20.0.0/16"
  enable_dns_hostnames             = true
  enable_dns_support               = true
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "shop.example.com"
    "kubernetes.io/cluster/shop.example.com" = "owned"
  }
}

resource "aws_vpc_dhcp_options" "shop-example-com" {
  domain_name         = "ec2.internal"
  domain_name_servers = ["AmazonProvidedDNS"]
  tags = {
    "KubernetesCluster"                      = "shop.example.com"
    "Name"                                   = "shop.example.com"
    "kubernetes.io/cluster/shop.example.com" = "owned"
  }
}

resource "aws_vpc_dhcp_options_association" "shop-example-com" {
  dhcp_options_id = aws_vpc_dhcp_options.shop-example-com.id
  vpc_id          = aws_vpc.shop-example-com.id
}

terraform {
  required_version = ">= 0.15.0"
  required_providers {
    aws = {
      "configuration_aliases" = [aws.files]
      "source"                = "hashicorp/aws"
      "version"               = ">= 5.0.0"
    }
  }
}
