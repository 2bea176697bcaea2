rms_norm = RmsNorm = None
