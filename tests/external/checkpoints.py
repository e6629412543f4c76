"""Weights for TabICL that are tiny and random: enough for its wiring, and of no use besides."""

import torch
from tabicl._model.tabicl import TabICL


def write(path, has_classes=True, seed=0):
    config = {"embed_dim": 8, "col_num_inds": 4, "row_num_cls": 2, "zero_init": False}
    config |= {"max_classes": 10} if has_classes else {"max_classes": 0, "num_quantiles": 49}
    for stage in ("col", "row", "icl"):
        config |= {f"{stage}_num_blocks": 1, f"{stage}_nhead": 2}
    torch.manual_seed(seed)
    torch.save({"config": config, "state_dict": TabICL(**config).state_dict()}, path)
    return str(path)
