AWSTemplateFormatVersion: "2010-09-09"
Description: Queues an event for each document that is written or deleted, for refresh_on_events.py.

Parameters:
  Bucket:
    Type: String
    Default: YOUR_BUCKET
    Description: It must send its events to EventBridge.
  Prefix:
    Type: String
    Default: docs/
    Description: It must not cover the store, or each bake would cause another.

Resources:
  Queue:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: lorakiln-changes
      SqsManagedSseEnabled: true
      # The events of a bake that failed for good come back after an hour, for four days.
      VisibilityTimeout: 3600
      MessageRetentionPeriod: 345600
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete

  Rule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.s3]
        detail-type: [Object Created, Object Deleted]
        detail:
          bucket: {name: [!Ref Bucket]}
          object: {key: [{prefix: !Ref Prefix}]}
      Targets:
        - {Id: queue, Arn: !GetAtt Queue.Arn}

  RuleMaySend:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref Queue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt Queue.Arn
            Condition:
              ArnEquals: {"aws:SourceArn": !GetAtt Rule.Arn}

  ConsumerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      ManagedPolicyName: lorakiln-changes
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - sqs:GetQueueUrl
              - sqs:ReceiveMessage
              - sqs:ChangeMessageVisibility
              - sqs:DeleteMessage
            Resource: !GetAtt Queue.Arn
