# The two functions' roles. Neither has rights in S3: each assumes a role of the subscription.

locals {
  role_path          = "/lakemirror/${local.region}/${var.name}/"
  subscription_roles = "arn:${local.partition}:iam::${local.account}:role${local.role_path}"

  trust_lambda = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "lambda.amazonaws.com" } }]
  })

  # On AWS, SendMessage covers batches. The emulator asks for SendMessageBatch, which AWS ignores.
  send_messages = ["sqs:SendMessage", "sqs:SendMessageBatch"]
}

resource "aws_iam_role" "function" {
  name_prefix        = "${var.name}-mirror-"
  assume_role_policy = local.trust_lambda
}

resource "aws_iam_role_policy" "function" {
  role = aws_iam_role.function.name
  name = "function"
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = concat(
      [
        {
          Effect   = "Allow"
          Action   = "sts:AssumeRole"
          Resource = "${local.subscription_roles}mirror/*"
        },
        {
          Effect   = "Allow"
          Action   = ["dynamodb:GetItem", "dynamodb:Query", "dynamodb:PutItem", "dynamodb:UpdateItem", "dynamodb:DeleteItem"]
          Resource = aws_dynamodb_table.state.arn
        },
        {
          Effect   = "Allow"
          Action   = local.send_messages
          Resource = [aws_sqs_queue.live.arn, aws_sqs_queue.backfill.arn]
        },
        {
          Effect   = "Allow"
          Action   = ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"]
          Resource = concat([aws_sqs_queue.live.arn, aws_sqs_queue.backfill.arn], local.own_queues[*].arn)
        },
        {
          Effect   = "Allow"
          Action   = ["logs:CreateLogStream", "logs:PutLogEvents"]
          Resource = "${aws_cloudwatch_log_group.function.arn}:*"
        },
      ],
      [for key in compact(local.own_queues[*].kms_key_arn) : { Effect = "Allow", Action = "kms:Decrypt", Resource = key }],
    )
  })
}

resource "aws_iam_role" "subscribe" {
  name_prefix        = "${var.name}-subscribe-"
  assume_role_policy = local.trust_lambda
}

resource "aws_iam_role_policy" "subscribe" {
  role = aws_iam_role.subscribe.name
  name = "subscribe"
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        Effect   = "Allow"
        Action   = "sts:AssumeRole"
        Resource = "${local.subscription_roles}subscribe/*"
      },
      {
        Effect   = "Allow"
        Action   = ["dynamodb:Query", "dynamodb:PutItem", "dynamodb:DeleteItem"]
        Resource = aws_dynamodb_table.state.arn
      },
      {
        Effect   = "Allow"
        Action   = local.send_messages
        Resource = aws_sqs_queue.backfill.arn
      },
      {
        Effect   = "Allow"
        Action   = ["logs:CreateLogStream", "logs:PutLogEvents"]
        Resource = "${aws_cloudwatch_log_group.subscribe.arn}:*"
      },
    ]
  })
}
