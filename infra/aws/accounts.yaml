AWSTemplateFormatVersion: "2010-09-09"
Description: >-
  The roles of the service accounts lorakiln-reader, lorakiln-vllm and lorakiln-writer, bound by EKS
  Pod Identity.
  Create the policies lorakiln-reader, lorakiln-questions and lorakiln-writer first.

Parameters:
  Cluster: {Type: String, Description: The name of the EKS cluster}
  Namespace: {Type: String, Default: default}

Resources:
  ReaderRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["sts:AssumeRole", "sts:TagSession"]
            Principal: {Service: pods.eks.amazonaws.com}
      ManagedPolicyArns:
        - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:policy/lorakiln-reader
        - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:policy/lorakiln-questions

  VllmRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["sts:AssumeRole", "sts:TagSession"]
            Principal: {Service: pods.eks.amazonaws.com}
      ManagedPolicyArns:
        - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:policy/lorakiln-reader

  WriterRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["sts:AssumeRole", "sts:TagSession"]
            Principal: {Service: pods.eks.amazonaws.com}
      ManagedPolicyArns:
        - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:policy/lorakiln-writer

  Reader:
    Type: AWS::EKS::PodIdentityAssociation
    Properties:
      ClusterName: !Ref Cluster
      Namespace: !Ref Namespace
      ServiceAccount: lorakiln-reader
      RoleArn: !GetAtt ReaderRole.Arn

  Vllm:
    Type: AWS::EKS::PodIdentityAssociation
    Properties:
      ClusterName: !Ref Cluster
      Namespace: !Ref Namespace
      ServiceAccount: lorakiln-vllm
      RoleArn: !GetAtt VllmRole.Arn

  Writer:
    Type: AWS::EKS::PodIdentityAssociation
    Properties:
      ClusterName: !Ref Cluster
      Namespace: !Ref Namespace
      ServiceAccount: lorakiln-writer
      RoleArn: !GetAtt WriterRole.Arn
