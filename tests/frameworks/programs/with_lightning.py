import sys

import lightning
import torch
from common import dataset, flattened, network, report
from lightning.pytorch.strategies import DDPStrategy


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = network()

    def training_step(self, batch, index):
        loss = torch.nn.functional.cross_entropy(self.network(batch[0]), batch[1])
        self.log("loss", loss, on_epoch=True, sync_dist=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.5)


model = Classifier()
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=2,
    strategy=DDPStrategy(process_group_backend=sys.argv[1]),
    max_epochs=2,
    logger=False,
    enable_progress_bar=False,
)
trainer.fit(model, torch.utils.data.DataLoader(dataset(), 4))
assert trainer.callback_metrics["loss_epoch"] < 1.5
report("lightning", flattened(network().parameters()), flattened(model.parameters()))
