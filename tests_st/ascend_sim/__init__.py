"""A stand-in for CANN on which MindSpore's unmodified Ascend back end runs with no card.

    python -m tests_st.ascend_sim --cards N [--soc 910B|910_93|950] [--cann VERSION] script.py [args]

It shares no code with ms_ops. `calls` reads its call log and injects failures.
"""
