AWSTemplateFormatVersion: "2010-09-09"
Description: A CloudWatch dashboard for a lakemirror stack.

Parameters:
  StackName:
    Type: String
    Default: lakemirror
    Description: The stack that template.yaml made, in this account and region.

Resources:
  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardName: !Sub ${StackName}-${AWS::Region}
      DashboardBody: !Sub
        - |
          {"widgets": [
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "region": "${AWS::Region}", "title": "Seconds from source to mirror, by subscription",
              "metrics": [[{"expression": "SEARCH('{LakeMirror,StateTable,Subscription} StateTable=\"${Table}\" MetricName=\"LagSeconds\"', 'Maximum', 300)"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "region": "${AWS::Region}", "title": "Age of the oldest unmirrored change, by subscription",
              "metrics": [[{"expression": "SEARCH('{LakeMirror,StateTable,Subscription} StateTable=\"${Table}\" MetricName=\"BehindSeconds\"', 'Maximum', 300)"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "region": "${AWS::Region}", "title": "Changes that only the sweep found, by subscription",
              "metrics": [[{"expression": "SEARCH('{LakeMirror,StateTable,Subscription} StateTable=\"${Table}\" MetricName=\"MissedChanges\"', 'Sum', 300)"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "region": "${AWS::Region}", "title": "Held tables, by subscription",
              "metrics": [[{"expression": "SEARCH('{LakeMirror,StateTable,Subscription} StateTable=\"${Table}\" MetricName=\"TablesHeld\"', 'Maximum', 300)"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "region": "${AWS::Region}", "title": "Failed tables, by subscription",
              "metrics": [[{"expression": "SEARCH('{LakeMirror,StateTable,Subscription} StateTable=\"${Table}\" MetricName=\"TablesFailed\"', 'Maximum', 300)"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "region": "${AWS::Region}", "title": "Tables", "stat": "Maximum",
              "metrics": [
                ["LakeMirror", "Tables", "StateTable", "${Table}"],
                ["LakeMirror", "TablesAtRisk", "StateTable", "${Table}"],
                ["LakeMirror", "TablesBackfilling", "StateTable", "${Table}"]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "region": "${AWS::Region}", "title": "Objects copied, by subscription",
              "metrics": [[{"expression": "SEARCH('{LakeMirror,StateTable,Subscription} StateTable=\"${Table}\" MetricName=\"ObjectsCopied\"', 'Sum', 300)"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "region": "${AWS::Region}", "title": "Bytes copied, by subscription",
              "metrics": [[{"expression": "SEARCH('{LakeMirror,StateTable,Subscription} StateTable=\"${Table}\" MetricName=\"BytesCopied\"', 'Sum', 300)"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "region": "${AWS::Region}", "title": "Objects that scrubs mended, by subscription",
              "metrics": [[{"expression": "SEARCH('{LakeMirror,StateTable,Subscription} StateTable=\"${Table}\" MetricName=\"ObjectsMended\"', 'Sum', 300)"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "region": "${AWS::Region}", "title": "Seconds since the last sweep, by subscription",
              "metrics": [[{"expression": "SEARCH('{LakeMirror,StateTable,Subscription} StateTable=\"${Table}\" MetricName=\"SweepAgeSeconds\"', 'Maximum', 300)"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "region": "${AWS::Region}", "title": "Waiting messages", "stat": "Maximum",
              "metrics": [
                ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${Queue}", {"label": "live"}],
                ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${Backfill}", {"label": "backfill"}],
                ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${DeadLetters}", {"label": "dead letters"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "region": "${AWS::Region}", "title": "Age of the oldest message", "stat": "Maximum",
              "metrics": [
                ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${Queue}", {"label": "live"}],
                ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${Backfill}", {"label": "backfill"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "region": "${AWS::Region}", "title": "Function", "stat": "Sum",
              "metrics": [
                ["AWS/Lambda", "Invocations", "FunctionName", "${Function}"],
                ["AWS/Lambda", "Errors", "FunctionName", "${Function}"],
                ["AWS/Lambda", "Throttles", "FunctionName", "${Function}"]]}},
            {"type": "log", "width": 24, "height": 6, "properties": {
              "region": "${AWS::Region}", "title": "Latest warnings and errors",
              "query": "SOURCE '${LogGroup}' | filter level in ['WARN', 'ERROR'] | sort @timestamp desc | limit 50 | display @timestamp, @message"}}
          ]}
        - Table: { Fn::ImportValue: !Sub "${StackName}-StateTable" }
          Queue: { Fn::ImportValue: !Sub "${StackName}-QueueName" }
          Backfill: { Fn::ImportValue: !Sub "${StackName}-BackfillQueueName" }
          DeadLetters: { Fn::ImportValue: !Sub "${StackName}-DeadLetterQueueName" }
          Function: { Fn::ImportValue: !Sub "${StackName}-FunctionName" }
          LogGroup: { Fn::ImportValue: !Sub "${StackName}-LogGroup" }
