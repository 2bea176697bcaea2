swiglu = Swiglu = None
