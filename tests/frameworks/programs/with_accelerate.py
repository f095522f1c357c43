import torch
from accelerate import Accelerator
from common import dataset, flattened, network, report

accelerator = Accelerator(gradient_accumulation_steps=2)
model = network()
before = flattened(model.parameters())
model, optimizer, loader = accelerator.prepare(
    model, torch.optim.SGD(model.parameters(), lr=0.5), torch.utils.data.DataLoader(dataset(), 4)
)
seen = 0
for inputs, labels in loader:
    with accelerator.accumulate(model):
        accelerator.backward(torch.nn.functional.cross_entropy(model(inputs), labels))
        optimizer.step()
        optimizer.zero_grad()
    seen += len(accelerator.gather_for_metrics(labels))
assert seen == len(dataset())
report("accelerate", before, flattened(model.parameters()))
accelerator.end_training()
