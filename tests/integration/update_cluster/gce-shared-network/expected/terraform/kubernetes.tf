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
