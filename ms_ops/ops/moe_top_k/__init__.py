moe_top_k = MoeTopK = None
