{
 "configs": [
  {
   "config_name": "default",
   "data_files": [
    {
     "split": "train",
     "path": [
      "part-00000-of-00001.r2.parquet",
      "part-a00001-00000-of-00001.parquet"
     ]
    }
   ]
  }
 ],
 "dataset_info": {
  "features": [
   {
    "name": "id",
    "dtype": "uint64"
   },
   {
    "name": "Score.raw",
    "dtype": "float64"
   },
   {
    "name": "text",
    "dtype": "string"
   },
   {
    "name": "image",
    "dtype": "binary"
   },
   {
    "name": "price",
    "dtype": "decimal128(5, 2)"
   },
   {
    "name": "when",
    "dtype": "timestamp[ms, tz=UTC]"
   },
   {
    "name": "day",
    "dtype": "date32"
   },
   {
    "name": "lists",
    "list": {
     "list": {
      "dtype": "int64"
     }
    }
   },
   {
    "name": "point",
    "struct": [
     {
      "name": "x",
      "dtype": "bool"
     }
    ]
   },
   {
    "name": "tags",
    "list": {
     "struct": [
      {
       "name": "key",
       "dtype": "string"
      },
      {
       "name": "value",
       "dtype": "binary"
      }
     ]
    }
   },
   {
    "name": "pixels",
    "list": {
     "dtype": "float32"
    },
    "length": 4
   },
   {
    "name": "late",
    "dtype": "int64"
   }
  ]
 }
}
