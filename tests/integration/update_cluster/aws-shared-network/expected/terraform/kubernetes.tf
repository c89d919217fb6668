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
  subnet_a_id                                        = "subnet-0aaa"
  subnet_b_id                                        = "subnet-0bbb"
  subnet_ids                                         = ["subnet-0aaa", "subnet-0bbb"]
  vpc_cidr_block                                     = data.aws_vpc.shop-example-com.cidr_block
  vpc_id                                             = "vpc-0123"
  vpc_ipv6_cidr_block                                = element(concat([for a in data.aws_vpc.shop-example-com.ipv6_cidr_block_associations : a.ipv6_cidr_block if a.state == "associated"], [""]), 0)
  vpc_ipv6_cidr_length                               = local.vpc_ipv6_cidr_block == "" ? null : tonumber(regex(".*/(\\d+)", local.vpc_ipv6_cidr_block)[0])
}

resource "aws_s3_object" "nodeupconfig-workers" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_nodeupconfig-workers_content")
  key                    = "state/shop.example.com/igconfig/node/workers/nodeupconfig.yaml"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "nodeupscript-workers" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_nodeupscript-workers_content")
  key                    = "state/shop.example.com/igconfig/node/workers/nodeupscript.sh"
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
  depends_on             = [aws_s3_object.nodeupconfig-workers, aws_s3_object.nodeupscript-workers]
  key                    = "state/shop.example.com/addons/karpenter.sh/k8s-1.19.yaml"
  provider               = aws.files
  server_side_encryption = "AES256"
}

resource "aws_s3_object" "shop-example-com-addons-kops-karpenter-record" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_shop.example.com-addons-kops-karpenter-record_content")
  depends_on             = [aws_s3_object.nodeupconfig-workers, aws_s3_object.nodeupscript-workers]
  key                    = "state/shop.example.com/addons/kops-karpenter/record.json"
  provider               = aws.files
  server_side_encryption = "AES256"
}
