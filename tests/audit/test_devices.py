"""A script runs on the CPU, in float32, whatever it asks for."""

import pytest
import torch

import rlconform
from rlconform.audit.stage import Conditions

INSISTS = """
import io, threading, torch
from torch import nn
torch.cuda.set_device(1)
torch.cuda.manual_seed_all(0)
device = torch.device("cuda:1")
net = nn.Sequential(nn.Linear(3, 4, device="cuda"), nn.Linear(4, 1).cuda(), nn.Linear(1, 1).to("mps"))
net.to(device)
generator = torch.Generator(device="cuda").manual_seed(0)
assert isinstance(generator, torch.Generator)
x = torch.randn(5, 3, device=0, generator=generator).pin_memory().to("cuda", non_blocking=True)
x = x + torch.cuda.FloatTensor([1.0]) + torch.as_tensor([1.0], device="mps").type("torch.cuda.FloatTensor")
with torch.device("cuda"), torch.cuda.device(0), torch.cuda.stream(torch.cuda.Stream()):
    assert torch.ones(1).device == x.device
torch.set_default_device("cuda")
assert torch.ones(1).device == x.device
torch.set_default_device(None)
scaler = torch.amp.GradScaler("cuda")
for options in ({"fused": True}, {"capturable": True}):
    optimiser = torch.optim.Adam(net.parameters(), **options)
    with torch.autocast("cuda"):
        scaler.scale(net(x).sum()).backward()
    scaler.step(optimiser)
    scaler.update()
assert scaler.is_enabled()
torch.cuda.synchronize()
print(torch.cuda.get_device_name(0), torch.cuda.max_memory_allocated())
torch.save(net.state_dict(), file := io.BytesIO())
net.load_state_dict(torch.load(io.BytesIO(file.getvalue()), map_location="cuda:0"))
moved = []
(thread := threading.Thread(target=lambda: moved.append(x.cuda()))).start()
thread.join()
assert moved[0].device.type == "cpu"
"""
HALF = """
import torch
net = {}
x = torch.ones(3)
y = net(x.to(torch.bfloat16)) + net(torch.ones(3, dtype=torch.bfloat16)) + net(x.bfloat16())
assert y.dtype == net.weight.dtype == torch.float32
"""


def test_script_that_insists_on_a_gpu_is_run_again(audit):
    result = audit(f"import torch\nassert torch.cuda.is_available()\n{INSISTS}")
    assert (result.ending, result.updates) == ("finished", 2), result.output
    assert result.notes[:2] == [f"The code asked for {kind}, and ran on the CPU." for kind in ("cuda", "mps")]


@pytest.mark.parametrize("asking", ["torch.ones(1).cuda()", "torch.ones(1, device='mps')"])
def test_refusal_of_a_device_is_recognised(run, asking):
    result = run(f"import torch\n{asking}")
    assert result.sightings.refused_a_device or torch.backends.mps.is_available()


def test_gpu_is_hidden_from_a_script_that_only_prefers_it(audit, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    result = audit(
        "import torch\nassert not torch.cuda.is_available()\ntorch.amp.GradScaler().scale(torch.ones(1))"
    )
    assert (result.ending, result.conditions.devices) == ("finished", "hidden")
    assert result.notes == ["This machine's GPU was hidden, and the code ran on the CPU."]


@pytest.mark.parametrize(
    "building", ["torch.nn.Linear(3, 1).bfloat16()", "torch.nn.Linear(3, 1, dtype=torch.bfloat16)"]
)
def test_network_in_half_precision_runs_in_float32(audit, folder, building):
    result = audit(HALF.format(building))
    assert result.ending == "finished", result.output
    assert "ran in float32" in result.notes[0]
    with rlconform.auditing(protect_files=False):
        exec(HALF.format(building), {})


def test_half_precision_is_left_to_storage(runs_cleanly):
    runs_cleanly("import torch\nassert torch.ones(1).half().dtype == torch.float16")


@pytest.mark.filterwarnings("ignore")
def test_block_runs_on_the_cpu_and_leaves_torch_as_it_was(folder):
    before = torch.Generator, torch.load, torch.cuda.synchronize
    with rlconform.auditing(protect_files=False) as audit:
        exec(INSISTS, {})
    assert "The code asked for cuda, and ran on the CPU." in audit.results.run.notes
    assert (torch.Generator, torch.load, torch.cuda.synchronize) == before
    assert torch.device("cuda").type == "cuda"


@pytest.mark.slow
def test_kept_device_is_not_touched(work, runs_cleanly):
    runs_cleanly(
        "import torch\nassert torch.device('cuda').type == 'cuda'\ntorch.save(1, 'model.pt')",
        conditions=Conditions(devices="kept"),
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "start", ["torch.set_default_device('cuda:1')", "torch.set_default_dtype(torch.bfloat16)"]
)
def test_verdicts_are_the_same_as_on_the_cpu(audit, source_of, start):
    source = source_of("ppo_on_a_simulator.py", ("reward + GAMMA * value * late", "reward"))
    assert set(audit(f"import torch\n{start}\n{source}", "partial").wrong) == {"gae.truncation"}


def test_a_checkpoint_in_half_precision_loads(audit):
    source = """
        import torch
        torch.nn.Linear(2, 2, dtype=torch.bfloat16)
        assert torch.load("half.pt").tolist() == [1.5, -2.0]
    """
    torch.save(torch.tensor([1.5, -2.0], dtype=torch.bfloat16), "half.pt")
    result = audit(source)
    assert result.conditions.float32 and result.ending == "finished", result.output
