"""What the CloudFormation templates and the Terraform module would make, as plain values."""

import json
import os
import re
import shutil
import subprocess

import pytest
from cfnlint.decode import cfn_yaml

from tests.infra.cloud import ACCOUNT, REGION, arn
from tests.support.site import ROOT

INFRA = ROOT / "infra"

# For each type of resource, the property that names it and the form of its ARN.
NAMED = {
    "AWS::SQS::Queue": ("QueueName", arn("sqs", "{}")),
    "AWS::DynamoDB::Table": ("TableName", arn("dynamodb", "table/{}")),
    "AWS::S3::Bucket": ("BucketName", "arn:aws:s3:::{}"),
    "AWS::ECS::Cluster": ("ClusterName", ""),
    "AWS::ECS::Service": ("ServiceName", ""),
    "AWS::Logs::LogGroup": ("LogGroupName", arn("logs", "log-group:{}:*")),
}
UNKNOWN = "(known once deployed)"

PROVIDER = """
provider "aws" {{
  skip_metadata_api_check = true
  s3_use_path_style       = true
  # Some calls put the account before the endpoint's host, and those must come here too.
  http_proxy  = "{url}"
  https_proxy = "{url}"
}}
"""


def needs(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed (see .ci/setup-infra.sh)")


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Template:
    """It works out the intrinsic functions that our templates use."""

    def __init__(self, name, bucket, **parameters):
        self.source = json.loads(json.dumps(cfn_yaml.load(str(INFRA / name))))
        self._bucket = bucket
        self._values = {k: v.get("Default") for k, v in self.source["Parameters"].items()}
        self._values |= {"AWS::Partition": "aws", "AWS::Region": REGION, "AWS::AccountId": ACCOUNT}
        self._values |= parameters

    def __getitem__(self, resource):
        return self._resolve(self.source["Resources"][resource]["Properties"])

    def _look_up(self, name, attribute=""):
        if name in self._values:
            return self._values[name]
        resource = self.source["Resources"][name]
        if resource["Type"] not in NAMED:
            return UNKNOWN
        key, form = NAMED[resource["Type"]]
        name = self._resolve(resource["Properties"].get(key, self._bucket))
        return form.format(name) if attribute == "Arn" else name

    def _resolve(self, value):
        match value:
            case {"Ref": name}:
                return self._look_up(name)
            case {"Fn::GetAtt": path}:
                return self._look_up(*path)
            case {"Fn::Sub": text}:
                return re.sub(r"\${(.*?)}", lambda m: str(self._look_up(*m[1].split("."))), text)
            case {"Fn::FindInMap": [table, row, column]}:
                return self.source["Mappings"][table][str(self._resolve(row))][column]
            case {"Fn::If": [condition, yes, no]}:
                holds = self._resolve(self.source["Conditions"][condition])
                return self._resolve(yes if holds else no)
            case {"Fn::Not": [condition]}:
                return not self._resolve(condition)
            case {"Fn::Equals": [one, other]}:
                return self._resolve(one) == self._resolve(other)
            case {"Fn::ImportValue": {"Fn::Sub": name}}:
                return self._bucket if name.endswith("-Bucket") else UNKNOWN
            case dict():
                return {key: self._resolve(each) for key, each in value.items()}
            case list():
                return [self._resolve(each) for each in value]
        return value


def grants(document):
    """Each action and resource that a policy allows."""
    assert all(each.keys() == {"Effect", "Action", "Resource"} for each in document["Statement"])
    return {
        (action, resource)
        for statement in document["Statement"]
        if statement["Effect"] == "Allow"
        for action in statement["Action"]
        for resource in statement["Resource"]
    }


class Terraform:
    """A copy of the module, whose provider talks only to the server at `url`."""

    def __init__(self, folder, url):
        needs("tofu")
        if "TF_CLI_CONFIG_FILE" not in os.environ:
            pytest.skip("tofu has no AWS provider at hand (see .ci/setup-infra.sh)")
        self.folder, self._url = folder / "terraform", url
        shutil.copytree(INFRA / "terraform", self.folder, ignore=shutil.ignore_patterns(".*"))
        (self.folder / "provider.tf").write_text(PROVIDER.format(url=url))

    def __call__(self, *arguments, **variables):
        (self.folder / "terraform.tfvars.json").write_text(json.dumps(variables))
        environment = os.environ | {"AWS_ENDPOINT_URL": self._url, "TF_CLI_ARGS": "-no-color"}
        return run("tofu", *arguments, cwd=self.folder, env=environment)

    def plan(self, **variables):
        """Each resource's values, by address."""
        self("plan", "-input=false", "-out=plan", **variables)
        planned = json.loads(self("show", "-json", "plan"))["planned_values"]["root_module"]
        return {each["address"]: each.get("values", {}) for each in planned["resources"]}
