import json
from pathlib import Path

import lightning
import pytest
import torch

import shardfmt
from adapters.torch import ShardLoader
from tests import ranks


@pytest.fixture(scope="module")
def job(ids, tmp_path_factory):
    printed = ranks.run(Path(__file__).with_name("lightning_job.py"), ids, tmp_path_factory.mktemp("saved"), ranks=2)
    return [json.loads(text.splitlines()[-1]) for text in printed]


def test_a_mixture_resumes_with_every_kind_of_loader_as_if_it_had_not_stopped(job, ids):
    data = shardfmt.open(ids)
    mixture = shardfmt.concat({"a": data[:30], "b": data[30:]})
    options = {"shuffle": True, "weights": {"a": 1, "b": 1}, "epoch_size": 48, "fields": "id", "world_size": 2}
    for rank, seen in enumerate(job):
        loader = shardfmt.Loader(mixture, batch_size=4, rank=rank, **options)
        expected = [[epoch, i] for epoch in range(4) for batch in loader for i in batch.tolist()]
        assert len(seen["resumed"]) == 8
        assert [name for name, found in seen["resumed"].items() if found != expected] == []


def test_evaluation_and_prediction_see_each_record_once(job):
    assert [seen["mean"] for seen in job] == [51, 51]
    assert sorted(job[0]["predicted"] + job[1]["predicted"]) == list(range(103))


def test_ranks_share_the_cores_though_the_launcher_does_not_say_how_many_there_are(job):
    assert job[0]["ranks here"] == min(2, torch.cuda.device_count() or 2)


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)
        self.seen = []

    def training_step(self, batch):
        self.seen += batch["id"].tolist()
        return self.layer(batch["x"]).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


@pytest.mark.filterwarnings("ignore")
def test_overfit_batches_repeats_the_first_batches_or_says_to_leave_out_the_shuffle(ids):
    def overfit(**options):
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        module = Recorder()
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=3, overfit_batches=2, **quiet)
        trainer.fit(module, ShardLoader(ids, batch_size=4, **options))
        return module.seen

    assert overfit() == list(range(8)) * 3
    with pytest.raises(shardfmt.UsageError, match="without shuffle"):
        overfit(shuffle=True)


@pytest.mark.filterwarnings("ignore")
def test_fabric_is_told_to_leave_the_loader_as_it_is(ids):
    with pytest.raises(shardfmt.UsageError, match=r"device=fabric\.device"):
        lightning.Fabric(accelerator="cpu").setup_dataloaders(ShardLoader(ids, batch_size=4))
