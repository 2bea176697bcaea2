grouped_matmul = GroupedMatmul = None
