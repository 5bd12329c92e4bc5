"""Compares infra/terraform with the SAM templates, without Terraform, a provider or an emulator."""

# Where both are taken to be deployed. No value is a usual one, so that none can be written in unseen.
PARTITION = "aws-cn"
DNS_SUFFIX = "amazonaws.com.cn"
REGION = "cn-northwest-1"
ACCOUNT = "123456789012"
STACK = "lakes"
