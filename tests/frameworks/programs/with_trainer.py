import torch
from common import flattened, report
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=101, n_positions=16, n_embd=24, n_layer=2, n_head=2))
before = flattened(model.parameters())
data = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(0, 101, (32, 16))]
arguments = TrainingArguments(
    "output",
    use_cpu=True,
    per_device_train_batch_size=4,
    num_train_epochs=2,
    learning_rate=1e-2,
    eval_strategy="epoch",
    save_strategy="epoch",
    report_to="none",
)
Trainer(model, arguments, train_dataset=data, eval_dataset=data[:10]).train()
report("trainer", before, flattened(model.parameters()))
