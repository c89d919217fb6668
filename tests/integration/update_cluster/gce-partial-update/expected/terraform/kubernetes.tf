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

resource "aws_s3_object" "shop-example-com-addons-karpenter-sh-k8s-1-19" {
  bucket                 = "testingBucket"
  content                = file("${path.module}/data/aws_s3_object_shop.example.com-addons-karpenter.sh-k8s-1.19_content")
  depends_on             = [aws_s3_object.nodeupconfig-general, aws_s3_object.nodeupconfig-ingress, aws_s3_object.nodeupscript-general, aws_s3_object.nodeupscript-ingress]
  key                    = "state/shop.example.com/addons/karpenter.sh/k8s-1.19.yaml"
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
