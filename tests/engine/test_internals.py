"""The private names of Keras that we use still exist, and only `internals` uses them."""

import ast
import importlib
import inspect
import re

import keras
import pytest
from support import ROOT

INTERNALS = ROOT / "hpo/engine/internals.py"
FRAMEWORKS = ("keras", "tensorflow", "jax")
PRIVATE_MODULE = re.compile(r"(keras\.src|tensorflow\.python|(keras|tensorflow|jax)\S*\._)")
PUBLIC_DESPITE_UNDERSCORE = {"_replace", "_asdict", "_fields"}


def model():
    return keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])


def optimizer():
    """An optimizer on which every private attribute that we read has been set."""
    variables = model().trainable_variables
    sgd = keras.optimizers.SGD()
    sgd.exclude_from_weight_decay(variables[:1], ["bias"])
    sgd.build(variables)
    return sgd


def compiled():
    made = model()
    made.compile("sgd", "mse", metrics=["mae"])
    return made


# For each private attribute: what has it, and the first parameters of a method.
ATTRIBUTES = {
    "_flatten_layers": (model, []),
    "_compute_loss": (model, ["x", "y", "y_pred", "sample_weight", "training"]),
    "_symbolic_build": (model, ["iterator", "data_batch"]),
    "_compile_loss": (compiled, None),
    "_compile_metrics": (compiled, None),
    "_user_loss_weights": (lambda: compiled()._compile_loss, None),
    "_user_metrics": (lambda: compiled()._compile_metrics, None),
    "_user_weighted_metrics": (lambda: compiled()._compile_metrics, None),
    "_learning_rate": (optimizer, None),
    "_exclude_from_weight_decay": (optimizer, None),
    "_exclude_from_weight_decay_pattern": (optimizer, None),
    "_trainable_variables": (optimizer, None),
    "_get_variable_index": (optimizer, ["variable"]),
    "_backend_update_step": (optimizer, ["grads", "trainable_variables", "learning_rate"]),
}
MODULE_ATTRIBUTES = [
    ("keras.src.backend", "ops"),
    ("keras.src.backend.common.global_state", "set_global_attribute"),
    ("keras.src.random.seed_generator", "GLOBAL_SEED_GENERATOR"),
]


def moved(name):
    return f"Keras {keras.__version__} has moved or changed {name}. Update hpo/engine/internals.py."


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_a_private_attribute_is_still_there(name):
    make_owner, parameters = ATTRIBUTES[name]
    owner = make_owner()
    assert hasattr(owner, name), moved(name)
    if parameters:
        found = list(inspect.signature(getattr(owner, name)).parameters)
        assert found[: len(parameters)] == parameters, moved(name)


@pytest.mark.parametrize(("module", "name"), MODULE_ATTRIBUTES)
def test_a_private_module_is_still_there(module, name):
    assert hasattr(importlib.import_module(module), name), moved(f"{module}.{name}")


def test_keras_still_calls_the_method_that_we_override():
    from hpo.engine.internals import JointOptimizer

    class Recording(JointOptimizer):
        def update_all(self, gradients, variables):
            calls.append([self.keras_variable(variable).name for variable in variables])

    calls = []
    variables = model().trainable_variables
    Recording(0.1).apply([keras.ops.ones_like(variable) for variable in variables], variables)
    assert calls == [["kernel", "bias"]], moved("_backend_update_step")


def test_layers_still_convolve_through_the_function_that_we_replace():
    from hpo.engine import internals

    def convolve(*arguments):
        calls.append(arguments[2:])
        return internals.native_convolution(*arguments)

    calls = []
    layer = keras.layers.Conv1D(1, 2)
    with internals.replacing_convolution(convolve):
        layer(keras.ops.ones((1, 3, 1)))
    layer(keras.ops.ones((1, 3, 1)))
    assert calls == [([1], "valid", "channels_last", (1,))], moved("backend.ops.nn.conv")


def is_private(name):
    is_special = name.startswith("__") and name.endswith("__")
    return name.startswith("_") and not is_special and name not in PUBLIC_DESPITE_UNDERSCORE


def imported_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def private_uses(source):
    """The private modules that code imports and, if it uses a framework, others' private names."""
    tree = ast.parse(source)
    imports = list(imported_names(tree))
    uses = {name for name in imports if PRIVATE_MODULE.match(name)}
    if not any(name.startswith((*FRAMEWORKS, "hpo.engine")) for name in imports):
        return uses
    own_functions = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    for node in ast.walk(tree):
        match node:
            # A class's own names are its business. Those that it inherits from Keras are not.
            case ast.Attribute(value=ast.Name(id="self"), attr=name) | ast.FunctionDef(name=name):
                if name in ATTRIBUTES:
                    uses.add(name)
            case ast.Attribute(value=ast.Name(id="keras"), attr="src"):
                uses.add("keras.src")
            case (
                ast.Attribute(attr=name)
                | ast.Call(
                    func=ast.Name(id="getattr" | "hasattr"),
                    args=[_, ast.Constant(value=str(name)), *_],
                )
            ):
                if is_private(name) and name not in own_functions:
                    uses.add(name)
    return uses


@pytest.mark.parametrize(
    ("source", "uses"),
    [
        ("from keras.src import tree", {"keras.src.tree"}),
        ("import tensorflow.python.eager", {"tensorflow.python.eager"}),
        ("from jax._src import core", {"jax._src.core"}),
        ("import keras\nkeras.src.tree", {"keras.src"}),
        ("import keras\nmodel._layers", {"_layers"}),
        ("import keras\ngetattr(model, '_layers', None)", {"_layers"}),
        ("import keras\nself._get_variable_index(x)", {"_get_variable_index"}),
        ("import keras\ndef _backend_update_step(): ...", {"_backend_update_step"}),
        ("import keras\nself._own, state._replace(), keras.__version__", set()),
    ],
)
def test_the_scan_finds_each_form_of_use(source, uses):
    assert private_uses(source) == uses


def test_no_other_module_uses_a_private_name():
    files = [file for file in (ROOT / "hpo").rglob("*.py") if file != INTERNALS]
    uses = {str(file.relative_to(ROOT)): private_uses(file.read_text()) for file in files}
    assert "hpo/engine/network.py" in uses
    # It runs on the user's TensorFlow and not on ours, and may import nothing of opt-hpo.
    del uses["hpo/easyrec/capture_script.py"]
    assert {file: names for file, names in uses.items() if names} == {}


def test_every_private_name_in_internals_is_checked_here():
    modules = {
        "keras.src.backend.ops",
        "keras.src.backend.common.global_state",
        "keras.src.random.seed_generator.GLOBAL_SEED_GENERATOR",
    }
    assert private_uses(INTERNALS.read_text()) == set(ATTRIBUTES) | modules
