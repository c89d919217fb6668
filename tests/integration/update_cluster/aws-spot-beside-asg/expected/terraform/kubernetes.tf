locals {
  cluster_name                                       = "shop.example.com"
  iam_openid_connect_provider_arn                    = aws_iam_openid_connect_provider.shop-example-com.arn
  iam_openid_connect_provider_issuer                 = "discovery.s3.us-east-1.amazonaws.com/shop.example.com"
  kube-system-aws-cloud-controller-manager_role_arn  = aws_iam_role.aws-cloud-controller-manager-kube-system-sa-shop-example-com.arn
  kube-system-aws-cloud-controller-manager_role_name = aws_iam_role.aws-cloud-controller-manager-kube-system-sa-shop-example-com.name
  kube-system-cluster-autoscaler_role_arn            = aws_iam_role.cluster-autoscaler-kube-system-sa-shop-example-com.arn
  kube-system-cluster-autoscaler_role_name           = aws_iam_role.cluster-autoscaler-kube-system-sa-shop-example-com.name
  kube-system-ebs-csi-controller-sa_role_arn         = aws_iam_role.ebs-csi-controller-sa-kube-system-sa-shop-example-com.arn
  kube-system-ebs-csi-controller-sa_role_name        = aws_iam_role.ebs-csi-controller-sa-kube-system-sa-shop-example-com.name
  kube-system-karpenter_role_arn                     = aws_iam_role.karpenter-kube-system-sa-shop-example-com.arn
  kube-system-karpenter_role_name                    = aws_iam_role.karpenter-kube-system-sa-shop-example-com.name
  master_autoscaling_group_ids                       = [aws_autoscaling_group.control-plane-masters-shop-example-com.id]
  master_security_group_ids                          = [aws_security_group.masters-shop-example-com.id]
  masters_role_arn                                   = aws_iam_role.masters-shop-example-com.arn
  masters_role_name                                  = aws_iam_role.masters-shop-example-com.name
  node_autoscaling_group_ids                         = [aws_autoscaling_group.ordinary-shop-example-com.id]
  node_security_group_ids                            = [aws_security_group.nodes-shop-example-com.id]
  node_subnet_ids                                    = [aws_subnet.a-shop-example-com.id]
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

output "node_autoscaling_group_ids" {
  value = [aws_autoscaling_group.ordinary-shop-example-com.id]
}

resource "aws_s3_object" "nodeupconfig-spot" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_nodeupconfig-spot_content")
  key                    = "state/shop.example.com/igconfig/node/spot/nodeupconfig.yaml"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "nodeupscript-spot" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_nodeupscript-spot_content")
  key                    = "state/shop.example.com/igconfig/node/spot/nodeupscript.sh"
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

resource "aws_s3_object" "shop-example-com-addons-karpenter-sh-k8s-1-19" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_shop.example.com-addons-karpenter.sh-k8s-1.19_content")
  depends_on             = [aws_s3_object.nodeupconfig-spot, aws_s3_object.nodeupscript-spot]
  key                    = "state/shop.example.com/addons/karpenter.sh/k8s-1.19.yaml"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "shop-example-com-addons-kops-karpenter-record" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_shop.example.com-addons-kops-karpenter-record_content")
  depends_on             = [aws_s3_object.nodeupconfig-spot, aws_s3_object.nodeupscript-spot]
  key                    = "state/shop.example.com/addons/kops-karpenter/record.json"
  provider               = aws.files
  server_side_encryption = "AES256"
}
