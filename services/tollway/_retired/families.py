from tollway.chains.families import FAMILIES

COIN_DECIMALS = {str(f.settings.__struct_config__.tag): f.gas_decimals for f in FAMILIES.values()}
