import runpy
from pathlib import Path


def test_the_recipe_gives_three_integer_layers(capsys):
    example = Path(__file__).parents[2] / "examples" / "quantise_to_int8.py"
    model = runpy.run_path(str(example), run_name="__main__")["model"]
    assert "int8 differs from float32" in capsys.readouterr().out
    assert model.ir("graph").count('out_dtype = "int32"') == 3
