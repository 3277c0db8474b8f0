# OpenTofu, its AWS provider and docker-compose, from conda-forge, for tests/infra.
# Source this file; it needs micromamba.
infra_tools="${XDG_CACHE_HOME:-$HOME/.cache}/sqsjobs/infra"

if [ ! -e "$infra_tools/tofu.rc" ]; then
  micromamba create --quiet --yes --prefix "$infra_tools" --override-channels -c conda-forge \
    opentofu "terraform-provider-aws>=6.8,<7" docker-compose
  # With this override, tofu needs no `init` and downloads nothing.
  infra_provider="$(find "$infra_tools/plugins" -name 'terraform-provider-aws*' -print -quit)"
  cat > "$infra_tools/tofu.rc" <<RC
provider_installation {
  dev_overrides { "hashicorp/aws" = "$(dirname "$infra_provider")" }
}
RC
fi

export PATH="$infra_tools/bin:$PATH"
export TF_CLI_CONFIG_FILE="$infra_tools/tofu.rc"
