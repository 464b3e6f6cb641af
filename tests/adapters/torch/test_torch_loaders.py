import itertools

import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import shardfmt
from adapters.torch import ShardDataset, ShardLoader, ShardSampler
from tests.load.images import pixels_of, write_images
from tests.support import python

pytestmark = pytest.mark.filterwarnings("ignore:.*set_vital")  # torchdata's own use of torch.


def order(batches):
    return [i for batch in batches for i in batch.tolist()]


@pytest.mark.parametrize("options", [{}, {"image_size": (10, 16)}])
def test_images_have_their_channels_first(out, options):
    dataset = ShardDataset(write_images(out), **options)
    expected = torch.from_numpy(pixels_of(0)).permute(2, 0, 1)
    assert torch.equal(dataset[0]["image"], expected)
    for loader in (DataLoader(dataset, 2), ShardLoader(out, batch_size=2, **options)):
        images = next(iter(loader))["image"]
        assert torch.equal(images[0], expected)
        assert isinstance(images, torch.Tensor if options else list)


def test_a_transform_is_given_tensors_and_its_results_are_stacked(out):
    def shrink(image):
        return torch.nn.functional.interpolate(image[None].float(), (4, 4))[0]

    write_images(out)
    for transform in ({"image": shrink}, lambda record: record | {"image": shrink(record["image"])}):
        images, labels = next(iter(DataLoader(ShardDataset(out, fields="image", target="id", transform=transform), 3)))
        assert (images.shape, labels.tolist()) == ((3, 3, 4, 4), [0, 1, 2])


def test_random_crops_draw_from_torchs_generator(out):
    dataset = ShardDataset(write_images(out), fields="image", image_size=6, resize="random_crop")

    def crops(seed):
        torch.manual_seed(seed)
        return next(iter(DataLoader(dataset, batch_sampler=[[0, 0]])))

    assert torch.equal(crops(0), crops(0))
    assert not torch.equal(crops(0), crops(1))
    assert not torch.equal(*crops(0))


def test_the_sampler_gives_the_loaders_order_epoch_after_epoch(ids):
    dataset, options = ShardDataset(ids, fields="id"), {"shuffle": True, "rank": 1, "world_size": 3}
    stock = DataLoader(dataset, 10, sampler=ShardSampler(dataset, **options))
    ours = shardfmt.Loader(ids, batch_size=10, fields="id", **options)
    assert len(stock) == len(ours)
    assert [order(stock) for _ in range(2)] == [order(ours) for _ in range(2)]


@pytest.mark.parametrize(("batch_size", "drop_last"), [(17, False), (13, True)])
def test_the_sampler_refuses_batches_that_would_leave_a_rank_hanging(ids, batch_size, drop_last):
    dataset = ShardDataset(ids)
    for rank in range(2):
        with pytest.raises(shardfmt.UsageError, match="batch_sampler="):
            next(
                iter(
                    DataLoader(
                        dataset, batch_size, sampler=ShardSampler(dataset, rank=rank, world_size=2), drop_last=drop_last
                    )
                )
            )


def check_stateful_resume(path, workers):
    def make(batched):
        dataset = ShardDataset(path, fields="id")
        sampler = ShardSampler(dataset, shuffle=True, batch_size=10 if batched else None)
        options = {"batch_sampler": sampler} if batched else {"sampler": sampler, "batch_size": 10}
        return sampler, StatefulDataLoader(dataset, num_workers=workers, **options)

    epochs = [order(shardfmt.Loader(path, batch_size=10, shuffle=True, fields="id", epoch=e)) for e in range(2)]
    for batched, steps in itertools.product([False, True], [4, 11, None]):
        _, first = make(batched)
        before = order(itertools.islice(first, steps))
        sampler, second = make(batched)
        second.load_state_dict(first.state_dict())
        after = []
        for epoch in range(steps is None, 2):
            sampler.set_epoch(epoch)
            after += order(second)
        assert before + after == epochs[0] + epochs[1], (batched, steps)
    return True


def test_a_stateful_data_loader_resumes_exactly(ids, request):
    assert check_stateful_resume(ids, 0)
    code = "import runpy, sys; print(runpy.run_path(sys.argv[1])['check_stateful_resume'](sys.argv[2], 2))"
    assert python(code, __file__, ids, cwd=request.config.rootpath) == "True\n"


def test_batches_go_to_the_device(mixed):
    batch = next(iter(ShardLoader(mixed, batch_size=3, device="meta")))
    assert (batch["pixels"].device.type, batch["tokens"][1].device.type, batch["text"][0]) == ("meta", "meta", "né 0\0")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("threads", [0, 2])
def test_batches_reach_a_busy_gpu_whole(ids, threads):
    loader = ShardLoader(ids, batch_size=4, shuffle=True, device="cuda", threads=threads)
    sums = []
    for step, batch in enumerate(loader, 1):
        torch.cuda._sleep(10**7)
        sums.append(batch["x"][:, 0].sum())
        assert loader.state_dict()["position"] == min(4 * step, 103)
    assert [s.item() for s in sums] == [b["id"].sum() for b in shardfmt.Loader(ids, batch_size=4, shuffle=True)]


def test_an_image_that_a_transform_has_turned_is_not_turned_again(out):
    def to_tensor(record, _):
        return {"image": torch.from_numpy(record["image"]).permute(2, 0, 1).bfloat16()}

    (batch,) = ShardLoader(write_images(out, 2), batch_size=2, image_size=(6, 8), transform=to_tensor)
    assert (batch["image"].shape, batch["image"].dtype) == ((2, 3, 6, 8), torch.bfloat16)
