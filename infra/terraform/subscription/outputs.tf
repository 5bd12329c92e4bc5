output "subscription_id" {
  description = "The subscription's name in metrics and in `lakemirror subscriptions`."
  value       = jsondecode(aws_lambda_invocation.subscribe.result).SubscriptionId
}

output "role_arn" {
  description = "The role to name in another account's bucket and key policies."
  value       = aws_iam_role.mirror.arn
}

# A document and not a resource, as aws_s3_bucket_policy would replace the policy that a bucket has.
output "source_bucket_policy" {
  description = "The statements of infra/source-grants.yaml, for the policy of a source bucket in another account."
  value = jsonencode({
    Version = "2012-10-17"
    Statement = [
      merge(local.list_source, { Sid = "LakemirrorList", Principal = { AWS = aws_iam_role.mirror.arn } }),
      merge(local.read_source, { Sid = "LakemirrorRead", Principal = { AWS = aws_iam_role.mirror.arn } }),
    ]
  })
}
