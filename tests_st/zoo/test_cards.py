from tests_st.harness.launching import assert_succeeded, simulate


def test_rope_experts_and_the_gradient_norm_on_four_simulated_cards_match_one_card():
    run = simulate("--cards=4", "-m", "tests_st.zoo.programs.cards", timeout=400)
    assert_succeeded(run)
    assert "four cards match one" in run.stdout
