"""Our geometry and our evaluation crop, compared with torchvision's. `make test-vision` runs these."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

import shardfmt
from adapters.torch import ShardDataset, ShardLoader
from tests import pages
from tests.media.scenes import SCHEMA, saved, scene, scene_record
from tests.media.test_pages import write_inputs_for_vision
from tests.support import write

torchvision, v2 = pytest.importorskip("torchvision"), pytest.importorskip("torchvision.transforms.v2")
tv_tensors = torchvision.tv_tensors

NEAREST = v2.InterpolationMode.NEAREST_EXACT


def theirs(record, steps):
    """torchvision resizes a `Mask` with a shift of half a pixel, so the ids go through it as an image."""
    pixels, ids = (torch.from_numpy(np.array(Image.open(io.BytesIO(record[name])))) for name in ("image", "mask"))
    boxes = tv_tensors.BoundingBoxes(record["boxes"], format="XYXY", canvas_size=tuple(ids.shape))
    image, ids = tv_tensors.Image(pixels.permute(2, 0, 1)), tv_tensors.Image(ids)
    return (
        steps(image, v2.InterpolationMode.BILINEAR),
        steps(ids, NEAREST)[0],
        steps(boxes, v2.InterpolationMode.BILINEAR),
    )


def agree(batch, row, expected):
    image, ids, boxes = expected
    torch.testing.assert_close(batch["boxes"][row], boxes.as_subclass(torch.Tensor), atol=1e-3, rtol=0)
    assert (batch["mask"][row] != ids).float().mean() < 0.02  # They round a centre that lies on an edge differently.
    assert (batch["image"][row].int() - image.int())[:, 1:-1, 1:-1].abs().max() <= 1  # Their filter stops at a crop.


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({"image_size": (50, 70), "resize": "stretch"}, lambda x, how: v2.functional.resize(x, [50, 70], how)),
        (
            {"image_size": 56, "crop_fraction": 0.875},
            lambda x, how: v2.functional.center_crop(v2.functional.resize(x, [64], how), [56]),
        ),
    ],
    ids=["stretch", "evaluation"],
)
def test_images_masks_and_boxes_are_resized_as_in_torchvision(out, options, steps):
    records = [scene_record(i) for i in range(1, 40, 2)]
    (batch,) = ShardLoader(write(out, SCHEMA, records), batch_size=20, **options)
    for row, record in enumerate(records):
        agree(batch, row, theirs(record, steps))


def test_a_random_crop_and_flip_move_masks_and_boxes_as_in_torchvision(out):
    """A second mask, whose ids are the pixels' own numbers, shows which crop and flip were drawn."""
    height, width = scene(3)[0].shape
    record = scene_record(3) | {"places": np.arange(height * width).reshape(height, width)}
    data = shardfmt.open(write(out, SCHEMA | {"places": "mask"}, [record])).select([0] * 40)
    (batch,) = ShardLoader(data, batch_size=40, image_size=161, resize="random_crop", flip=True)
    flips = (batch["places"][:, 0, 0] > batch["places"][:, 0, -1]).tolist()
    for row, (places, flip) in enumerate(zip(batch["places"], flips, strict=True)):
        (top, left), (bottom, right) = divmod(int(places.min()), width), divmod(int(places.max()), width)

        def steps(x, how, crop=(top, left, bottom - top + 1, right - left + 1), flip=flip):
            x = v2.functional.resized_crop(x, *crop, [161, 161], how)
            return v2.functional.horizontal_flip(x) if flip else x

        image, ids, boxes = theirs(record, steps)
        inside = {"image": batch["image"][..., 4:-4, 4:-4], "mask": batch["mask"], "boxes": batch["boxes"]}
        agree(inside, row, (image[:, 4:-4, 4:-4], ids, boxes))
    assert 10 < sum(flips) < 30


def test_a_pretrained_resnet_predicts_the_same_through_our_evaluation_crop(out):
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    model = torchvision.models.resnet18().eval()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    photos, rng, files = load_sample_images().images, np.random.default_rng(0), []
    for number in range(64):
        top, left, height, width = rng.integers([0, 0, 150, 150], [150, 300, 400, 500])
        files.append(saved(photos[number % 2][top : top + height, left : left + width], "JPEG", quality=90))
    write(out, {"image": "image"}, [{"image": data} for data in files])
    (ours,) = ShardLoader(out, batch_size=64, fields="image", image_size=224, crop_fraction=0.875, normalize="imagenet")
    preset = torchvision.models.ResNet18_Weights.IMAGENET1K_V1.transforms()
    reference = torch.stack([preset(Image.open(io.BytesIO(data))) for data in files])
    assert (ours - reference).abs().max() < 1.01 / 255 / 0.224  # One level.
    with torch.no_grad():
        found, expected = model(ours).softmax(1), model(reference).softmax(1)
    assert len(set(expected.argmax(1).tolist())) > 5
    differs = found.argmax(1) != expected.argmax(1)
    best, second = expected.topk(2).values.T
    assert differs.sum() <= 2
    assert (best - second)[differs].lt(0.05).all()  # Only where the model itself is undecided.
    assert (found - expected).abs().amax(1).mean() < 0.02


def test_a_torchvision_transform_given_to_shard_loader_points_to_shard_dataset(ids):
    for transform in (v2.Compose([v2.RandomHorizontalFlip()]), torchvision.transforms.ToTensor()):
        with pytest.raises(shardfmt.UsageError, match="ShardDataset"):
            ShardLoader(ids, batch_size=1, transform=transform)


def test_torchvisions_transforms_work_in_shard_dataset(out):
    steps = v2.Compose([v2.RandomResizedCrop(8), v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, scale=True)])
    write(out, {"image": "image", "id": "int64"}, [{"image": scene_record(i)["image"], "id": i} for i in range(3)])
    for transform in ({"image": steps}, steps):
        (batch,) = torch.utils.data.DataLoader(ShardDataset(out, transform=transform), 3)
        assert (batch["image"].shape, batch["image"].dtype) == ((3, 3, 8, 8), torch.float32)
        assert batch["id"].tolist() == [0, 1, 2]


def test_a_v2_transform_moves_the_mask_and_the_boxes_with_the_image(out):
    write(out, SCHEMA, [scene_record(3)])
    before = ShardDataset(out)[0]
    after = ShardDataset(out, transform=v2.RandomHorizontalFlip(1))[0]
    assert torch.equal(after["image"], before["image"].flip(-1))
    assert torch.equal(after["mask"], before["mask"].flip(-1))
    width = before["mask"].shape[1]
    torch.testing.assert_close(after["boxes"][:, [2, 0]], width - before["boxes"][:, [0, 2]])
    assert {type(after[name]) for name in ("image", "mask", "boxes")} == {torch.Tensor}


def test_colour_jitter_comes_before_normalize(out):
    write(out, SCHEMA, [scene_record(3)])
    jitter = v2.ColorJitter(brightness=(0.7, 0.7))
    finish = v2.Compose([jitter, v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.25] * 3)])
    ours = ShardDataset(out, transform=jitter, normalize=(0.5, 0.25))[0]["image"]
    torch.testing.assert_close(ours, finish(ShardDataset(out)[0]["image"]))


def test_torchvisions_detectors_train_on_the_manuals_recipes_and_are_scored_by_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs_for_vision()
    torch.manual_seed(0)
    small = {"weights_backbone": None, "num_classes": 3, "min_size": 160, "max_size": 160}
    detectors = torchvision.models.detection
    model = detectors.fasterrcnn_mobilenet_v3_large_320_fpn(box_score_thresh=0, **small)
    blocks, names = pages.blocks("docs/vision.md"), {"shardfmt": shardfmt, "ShardLoader": ShardLoader}

    def run(start):
        pages.run([block for block in blocks if start in block[1]], keep=names, **names)

    run("shardfmt pack coco/")
    run("detection = ")
    losses = model(list(names["batch"]["image"]), names["targets"])
    assert losses["loss_box_reg"] > 0  # It is 0 if the first class is taken for the background.
    sum(losses.values()).backward()
    names["model"] = model.eval()
    run("COCOeval(")
    assert {each["category_id"] for each in names["results"]} == {17, 18}
    assert 0 <= names["scores"].stats[0] < 1

    run("instances = ")
    assert detectors.maskrcnn_resnet50_fpn(**small)(list(names["batch"]["image"]), names["targets"])["loss_mask"] > 0
